"""Prefect tasks: the steps of stages, the jobs that stages submit, and the report."""

from llmens.core.telemetry import switch_off

switch_off()
