"""The work of each stage, and the one runner that `llmens.fit` and Prefect share."""
