"""Private: thin commands over the other layers."""
