"""From a study to its cells, their runs and attacks, and the results."""
