"""The five checks of a method that is written against the mechanism and the channel."""
