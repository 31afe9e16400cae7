"""What the RL Zoo's config.yml says about an agent's preprocessing."""

import logging
import re
from pathlib import Path
from typing import Any

from llmens.config.strict import Count, Settings, Share, parse
from llmens.config.typed_files import parse_yaml, read_text
from llmens.errors import UserError

logger = logging.getLogger(__name__)

_ATARI_SETTINGS = ("frame_skip", "action_repeat_probability", "terminal_on_life_loss")


class ZooConfig(Settings):
    normalize: bool | None = None
    """Whether observations were normalised. None when the file is missing or silent."""
    frame_stack: Count | None = None
    frame_skip: Count = 4
    action_repeat_probability: Share = 0.0
    terminal_on_life_loss: bool = True


def read_zoo_config(path: Path | None) -> ZooConfig:
    if path is None:
        return ZooConfig()
    # Without its tags the file is plain data. A tag that slipped through would be refused, not built.
    given = parse_yaml(re.sub(r"!!python/\S+", "", read_text(path)), str(path)) or {}
    try:
        settings = dict(given[0] if isinstance(given, list) else given)  # an OrderedDict is dumped as [[pairs]]
    except (TypeError, ValueError):
        raise UserError(f"{path} is not an RL Zoo config. Move it away from the agent.") from None
    found = {"frame_stack": settings.get("frame_stack"), **_atari_settings(path, settings.get("env_wrapper"))}
    if "normalize" in settings:  # true, false, or VecNormalize's arguments as a mapping or as Python text
        rewards_only = re.search(r"norm_obs\W+False", str(settings["normalize"]))
        found["normalize"] = bool(settings["normalize"]) and not rewards_only
    return parse(ZooConfig, found, str(path))


def _atari_settings(path: Path, wrappers: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for wrapper in filter(None, wrappers if isinstance(wrappers, list) else [wrappers]):
        name, arguments = next(iter(wrapper.items())) if isinstance(wrapper, dict) else (wrapper, None)
        if not str(name).endswith(".AtariWrapper"):
            logger.warning("%s: the agent was trained behind %s, which is not applied here.", path, name)
        elif isinstance(arguments, dict):
            found |= {key: arguments[key] for key in _ATARI_SETTINGS if key in arguments}
    return found
