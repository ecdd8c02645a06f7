"""Attacks that read messages as they are sent. Each is matched to a kind of message, and to no method."""
