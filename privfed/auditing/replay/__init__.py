"""The five checks of a method that is written against the mechanism and the channel."""

METHOD_CHECKS = ("accounting", "flow", "sensitivity", "noise and sampling", "canaries")
