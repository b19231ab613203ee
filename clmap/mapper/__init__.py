"""Private: the mapper, the process that decides for a program and its children."""
