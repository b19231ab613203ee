"""Fits the four SVMs and the cost model to a table."""
