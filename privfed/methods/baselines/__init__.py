"""The methods that the papers are compared with, and the references."""
