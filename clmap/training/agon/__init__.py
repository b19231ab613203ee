"""Trains Agon's arbiters, and repeats the paper's experiments."""
