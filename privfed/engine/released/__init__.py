"""Calls of earlier versions, as thin aliases of today's. Methods that were written against them keep working."""
