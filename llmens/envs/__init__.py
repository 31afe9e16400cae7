"""Making and checking environments, and preprocessing their observations."""
