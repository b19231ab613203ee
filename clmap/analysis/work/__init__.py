"""How much work a launch does, worked out without running it."""
