"""pyopencl, with each launch mapped to a cluster, a clock and a device."""
