"""The estimators: arrays in, frozen records out."""
