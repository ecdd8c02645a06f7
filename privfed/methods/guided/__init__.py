"""Methods whose clients keep their own models, and exchange one vector for each class."""
