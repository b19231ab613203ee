"""The paper's features: counts from the code, and figures from the launch."""
