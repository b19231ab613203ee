"""Private: making training tables, by simulation or by measuring every configuration."""
