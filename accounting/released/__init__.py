"""Modules under the names that earlier versions gave them. This folder is on the path of `accounting`."""
