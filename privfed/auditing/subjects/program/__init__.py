"""The audit of an unchanged training script or Flower app: record it, replay it with a canary, and compare."""
