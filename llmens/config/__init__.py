"""Strict parameters."""
