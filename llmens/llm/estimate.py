"""Moved to `llmens.situations.usage`."""

from llmens.situations.usage import Usage, estimate_usage

__all__ = ["Usage", "estimate_usage"]
