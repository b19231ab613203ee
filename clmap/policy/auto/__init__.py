"""The `auto` policy: history, exploring, placing chains, and judging the whole program."""
