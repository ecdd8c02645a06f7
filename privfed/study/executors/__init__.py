"""Where jobs run. Each executor yields every job's position and product, in the order in which they finish."""
