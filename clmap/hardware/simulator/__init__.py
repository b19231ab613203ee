"""Private: a physical model of a board's time and energy, driven by its platform file."""
