"""Runs many federations at once, and holds the channel between their parties.

A server's tensor has a leading axis of federations, and a client's tensor a leading axis of the clients that take
part in any of them. A method indexes neither, so it reads as if written for one federation.
"""
