"""LLVM IR as plain Python values, and what its instructions and built-in functions do."""
