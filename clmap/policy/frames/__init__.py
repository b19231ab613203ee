"""Holding a deadline: finding a program's frames, and choosing a configuration for each."""
