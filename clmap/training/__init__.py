"""Private: collecting tables, fitting models and evaluating them."""
