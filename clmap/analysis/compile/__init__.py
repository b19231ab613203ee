"""Runs clang on OpenCL C, and keeps track of what a build depends on."""
