"""The games in which attacks are played. A game trains once for all its attacks, and keeps the truth."""
