"""Private: from OpenCL C to LLVM IR, the paper's features, and the work of a launch."""
