"""Private: the layer, which is C and runs in the program's process, with what builds and loads it."""
