"""Each module defines a few related workloads. Their kernels are in `../kernels`, by name."""
