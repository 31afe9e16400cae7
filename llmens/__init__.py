"""Turn several weak reinforcement-learning agents into one stronger policy."""

from llmens.telemetry import switch_off

switch_off()

__version__ = "0.1.0"
