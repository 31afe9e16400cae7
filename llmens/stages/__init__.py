"""The work of each pipeline stage, free of any orchestrator."""
