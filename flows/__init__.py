"""Prefect flows, the workspace's Prefect server and the command line."""

from llmens.core.telemetry import switch_off

switch_off()
