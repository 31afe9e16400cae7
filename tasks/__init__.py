"""Prefect tasks, with one module a stage. Each stage builds its output aside, validates it and publishes it."""

from llmens.core.telemetry import switch_off

switch_off()
