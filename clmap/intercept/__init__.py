"""Private: the pyopencl patches, and the engine that moves launches."""
