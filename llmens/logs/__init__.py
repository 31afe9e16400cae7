"""Per-step logs: their schemas, views and checks."""
