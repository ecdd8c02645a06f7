"""Running jobs on local workers or on Ray, and storing their results."""
