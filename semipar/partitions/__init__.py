"""Rows that are never in memory at once: lazy arrays over them, and the passes that sum those."""
