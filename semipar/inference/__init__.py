"""Covariances, inference after selection, bands and tests."""
