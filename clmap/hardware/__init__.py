"""Private: the platforms that clmap manages, real and simulated."""
