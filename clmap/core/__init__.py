"""Private: the values, settings and file handling that every layer shares."""
