"""Private: summaries, pages and traces from decision logs."""
