"""What the methods that send synthetic records share."""
