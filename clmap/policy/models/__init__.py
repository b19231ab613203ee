"""The trained models: the four SVMs, the cost model, their inputs and their file."""
