"""A model to take away: training it for release, its folder and card, and using it on new data."""
