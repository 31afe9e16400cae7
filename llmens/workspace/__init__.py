"""A study on disk: its parameters and plans, its paths, what is stale, and its stored jobs."""
