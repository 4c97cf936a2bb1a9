"""The terms of a model, each with its name, its columns and its values on new rows."""
