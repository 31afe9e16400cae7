"""Descriptions of well-known environments, from which a language model proposes situations."""

from functools import cache
from pathlib import Path

from llmens.config.typed_files import read_yaml


def shipped_description(env_name: str) -> str | None:
    """One paragraph for `EnvInfo.name`: what the agent does, its actions and rewards, the end and the goal."""
    return _descriptions().get(env_name)


@cache
def _descriptions() -> dict[str, str]:
    return dict(read_yaml(Path(__file__).with_suffix(".yaml")))
