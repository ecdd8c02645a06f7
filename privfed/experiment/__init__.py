"""A planned cell and its utility, which the commands share."""
