"""What the front doors return: labels on top of the estimators' arrays."""
