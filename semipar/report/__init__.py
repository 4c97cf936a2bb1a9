"""Tables and plots. They take labels and numbers, and know nothing of the estimators."""
