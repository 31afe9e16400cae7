"""Prefect tasks: load, call the library, validate, publish."""
