"""Readers that convert other tools' agent files into our checkpoints."""
