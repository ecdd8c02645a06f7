"""From what attacks guessed to the figures of the report."""
