"""Parameters for `llmens init`."""
