"""Scores models and their rivals on programs that they have not seen."""
