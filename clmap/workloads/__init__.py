"""Private: the training programs, with their NumPy references."""
