"""Private: a real Linux machine. Finds its hardware, controls it, meters it and puts it back."""
