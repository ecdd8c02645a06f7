"""A model evaluated under many weight vectors at once, with each record's gradient."""
