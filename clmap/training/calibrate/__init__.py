"""Private: fits a platform file to measurements of the board."""
