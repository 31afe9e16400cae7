"""What the RL Zoo's config.yml and args.yml say about an agent's training environment."""

import re
from pathlib import Path
from typing import Any

from llmens.core.errors import UserError
from llmens.core.settings import Count, Settings, Share, parse
from llmens.core.typed_files import parse_yaml, read_text
from llmens.importers.foreign_files import how_to_set
from llmens.importers.sources import AgentFiles, OtherEnvironmentError
from llmens.importers.target_env import OBSERVATION_CURE, TargetEnv

_HARMLESS_WRAPPERS = (
    *("Monitor", "VecMonitor", "RecordEpisodeStatistics", "VecCheckNan"),
    *("VecTransposeImage", "FlattenObservation"),  # the zip's own shape shows these, and they are applied
)
_LIBRARIES = ("sb3_contrib.", "rl_zoo3.wrappers.", "utils.wrappers.", "gym.wrappers.", "gymnasium.wrappers.")


class AtariWrapper(Settings):
    """The arguments of Stable-Baselines3's wrapper that change what an agent meets."""

    frame_skip: Count = 4
    action_repeat_probability: Share = 0.0
    terminal_on_life_loss: bool = True


class ZooConfig(Settings):
    is_complete: bool = False
    """Whether the Zoo wrote the file, so that what it leaves out was not used."""
    normalize: bool | None = None
    """Whether observations were normalised. None when the file is missing or silent."""
    frame_stack: Count | None = None
    atari: AtariWrapper | None = None
    wrappers: list[str] = []
    """The class names of the other wrappers."""
    calls: list[str] = []
    """Every `env_wrapper` with its arguments, from the inside out. A well-known library's has no module in its name."""
    env: str | None = None
    env_kwargs: dict[str, Any] = {}


def read_zoo_config(files: AgentFiles) -> ZooConfig:
    if files.config is None:
        return ZooConfig()
    settings = _read_settings(files.config)
    arguments = _read_settings(files.arguments) if files.arguments else {}
    inner, outer = _wrappers(settings.get("env_wrapper")), _wrappers(settings.get("vec_env_wrapper"))
    wrappers = {name.rpartition(".")[2]: given for name, given in inner + outer}
    found = {"is_complete": "n_timesteps" in settings, "frame_stack": settings.get("frame_stack")}
    if (atari := wrappers.pop("AtariWrapper", None)) is not None:
        found["atari"] = {key: atari[key] for key in AtariWrapper.model_fields if key in atari}
    found["wrappers"] = [name for name in wrappers if name not in _HARMLESS_WRAPPERS]
    found["calls"] = [_call(name, given) for name, given in inner]
    if "normalize" in settings:  # true, false, or VecNormalize's arguments as a mapping or as Python text
        rewards_only = re.search(r"norm_obs\W+False", str(settings["normalize"]))
        found["normalize"] = bool(settings["normalize"]) and not rewards_only
    # The Zoo names its subfolder after the environment, with a hyphen for the slash.
    named = re.fullmatch(r"ALE-(\w+-v5)", files.config.parent.name)
    found["env"] = arguments.get("env") or (named and f"ALE/{named[1]}")
    kwargs = [given.get("env_kwargs") or {} for given in (settings, arguments)]
    if not all(isinstance(given, dict) for given in kwargs):
        raise UserError(f"{files.config}: env_kwargs should hold `key: value` pairs, here and in args.yml.")
    found["env_kwargs"] = kwargs[0] | kwargs[1]
    return parse(ZooConfig, found, str(files.config))


def emulator_settings(config: ZooConfig) -> tuple[int | None, float | None]:
    """Return the frame skip and sticky-action probability of the Atari game without wrappers, or None if unknown."""
    name = config.env or ""
    own_skip = 1 if "NoFrameskip" in name else 4 if name.endswith("-v5") or "Deterministic" in name else None
    skip = config.env_kwargs.get("frameskip", own_skip)
    own_sticky = 0.25 if name.endswith(("-v0", "-v5")) else 0.0 if name else None
    sticky = config.env_kwargs.get("repeat_action_probability", own_sticky)
    return skip if isinstance(skip, int) else None, sticky


def check_config(path: Path, config: ZooConfig, env: TargetEnv) -> None:
    """Refuse an agent whose config names an environment, arguments or wrappers that `env` does not have."""
    is_atari = env.info.kind == "atari"
    faults = []
    if is_other := config.env and _base_name(config.env) not in map(_base_name, env.ids):
        faults.append(f"on {config.env}. Use that environment")
    compared_elsewhere = ["render_mode", *["frameskip", "repeat_action_probability"] * is_atari]
    if kwargs := {
        key: value
        for key, value in config.env_kwargs.items()
        if key not in compared_elsewhere and all(own.get(key, ...) != value for own in env.kwargs)
    }:
        faults.append(f"with env_kwargs: {kwargs}. Give the environment the same")
    wrappers = [*config.wrappers, *["AtariWrapper"] * (config.atari is not None and not is_atari)]
    if missing := [name for name in wrappers if name not in env.wrappers]:
        faults.append(f"behind {', '.join(missing)}, which llmens does not apply. {OBSERVATION_CURE}")
    if faults:
        raise (OtherEnvironmentError if is_other else UserError)(
            f"{path}: its config.yml or args.yml says that it was trained {'. It was also trained '.join(faults)}. "
            f"If {env.info.name} is right for it as it is, set {how_to_set('check_config', False)}."
        )


def _read_settings(path: Path) -> dict[str, Any]:
    # Without its tags the file is plain data. A tag that slipped through would be refused, not built.
    given = parse_yaml(re.sub(r"!!python/\S+", "", read_text(path)), str(path)) or {}
    try:
        return dict(given[0] if isinstance(given, list) else given)  # an OrderedDict is dumped as [[pairs]]
    except (TypeError, ValueError):
        raise UserError(f"{path} is not an RL Zoo config. Move it away from the agent.") from None


def _wrappers(given: Any) -> list[tuple[str, dict[str, Any]]]:
    """Give each wrapper's dotted name and its arguments. The Zoo's own resizing wrapper is Gymnasium's."""
    return [
        (str(name).replace("YAMLCompatResize", "Resize"), arguments if isinstance(arguments, dict) else {})
        for wrapper in filter(None, given if isinstance(given, list) else [given])
        for name, arguments in (wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)])
    ]


def _call(name: str, arguments: dict[str, Any]) -> str:
    name = name.rpartition(".")[2] if name.startswith(_LIBRARIES) else name
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})" if arguments else name


def _base_name(env_id: str) -> str:
    """Drop what only tells the versions of one environment apart."""
    return re.sub(r"^.*[:/]|(-ram)?(NoFrameskip|Deterministic)?(-v\d+)?$", "", env_id).replace("_", "").casefold()
