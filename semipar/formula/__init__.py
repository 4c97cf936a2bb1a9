"""From formula text and a data frame to arrays, names and row masks."""
