"""Chooses the controls behind one coefficient or curve of a wide model."""
