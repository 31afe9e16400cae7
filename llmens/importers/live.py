"""Live models, which are Python objects with the `predict` of Stable-Baselines3.

Those that our readers understand are copied into checkpoints. The others are checked and then played as they are, so
they change if the user trains them further.
"""

import logging
import pickle
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from llmens.agents.agent import Agent, FileMember, Preferences
from llmens.agents.functions import FunctionAgent, random_walk
from llmens.agents.live_inputs import LiveModel, has_library_methods, is_a, library_policy
from llmens.core.errors import UserError
from llmens.envs.actions import MultiDiscreteActions
from llmens.envs.checking import checked_env
from llmens.envs.config import EnvConfig, comparable_bounds
from llmens.envs.failures import playing
from llmens.envs.make import env_info
from llmens.envs.state import EnvState

if TYPE_CHECKING:  # planning must not wait for torch
    from llmens.agents.checkpoint import Checkpoint
    from llmens.agents.live_agent import LiveAgent

logger = logging.getLogger(__name__)

_STATISTICS_FIELDS = ("norm_obs", "norm_obs_keys", "obs_rms", "epsilon", "clip_obs")
_LIBRARIES = ("torch.", "stable_baselines3.", "sb3_contrib.")


def agent_of_model(given: Any, env: EnvConfig, name: str) -> Agent:
    """Make an agent of a live model: a copy of its network if our readers understand it, and otherwise itself."""
    from llmens.agents.live_agent import LiveAgent
    from llmens.agents.networks import build_agent

    if checkpoint := convert_model(given, env, name):
        return build_agent(replace(checkpoint, record=None), env_info(env))
    check_code_agents([agent := LiveAgent(given, env_info(env), name)], env)
    return agent


def check_code_agents(agents: "Sequence[FunctionAgent | LiveAgent]", env: EnvConfig) -> None:
    """Refuse a model that was trained on other observations, and a memory of which episodes cannot have a copy each."""
    for agent in agents:
        if isinstance(agent, FunctionAgent):
            cure = "Keep what it remembers in plain attributes or variables, not in a generator or compiled object."
        else:
            _check_bounds(agent, env)
            cure = "Make its predict return all that it remembers as its state, and read it from `state`."
        if _has_shared_memory(agent, env):
            raise UserError(
                f'the agent "{agent.name}" remembers earlier calls in something that cannot be copied for each '
                f"episode. Episodes are played side by side, so its scores would be wrong. {cure}"
            )


def _has_shared_memory(agent: "FunctionAgent | LiveAgent", env: EnvConfig) -> bool:
    """Play the same steps alone, and then beside an episode that goes through them backwards, three times over.

    An agent that answers at random does not repeat itself. One with shared state does in each, and differs between.
    """
    walk, answers = random_walk(env), []
    for episodes in ([walk], [walk, walk[::-1]]):
        with playing(f"agent:{agent.name}"):
            _, second, third = (_first_answers(agent, episodes) for _ in range(3))
        if not np.array_equal(second, third):
            return False
        answers.append(third)
    return not np.allclose(answers[0], answers[1])


def _first_answers(agent: Agent, episodes: Sequence[Sequence[EnvState]]) -> Preferences:
    """Play these episodes side by side, and return the preferences in the first."""
    observed: list[Any] = [None] * len(episodes)
    answers = []
    for states in zip(*episodes, strict=True):
        observed = list(map(agent.spec.preprocessor.advance, observed, states))
        answers.append(agent.preferences(observed)[0])
    return np.array(answers)


def _check_bounds(agent: "LiveAgent", config: EnvConfig) -> None:
    """Compare the distinct bounds, which neither a stack of frames nor a transposition changes."""
    own = getattr(agent.live.model, "observation_space", None)
    with closing(checked_env(config).create_env()) as env:
        given = env.gym_env.observation_space
    if not isinstance(own, spaces.Space):
        return
    boxes: list[Any] = [spaces.flatten_space(space) for space in (own, given)]
    first, second = (np.unique(comparable_bounds([box.low, box.high])) for box in boxes)
    has_normalised_images = agent.live.statistics is not None and 255 in second
    if not (has_normalised_images or (first.shape == second.shape and np.allclose(first, second))):
        raise UserError(
            f'the agent "{agent.name}" was trained on {own!s:.200}, but {env.info.name} gives {given!s:.200}. The '
            "bounds differ, as they do behind a wrapper that rescales or normalises. Use the environment that it was "
            "trained on, with the same wrappers. If the observations themselves are the same, give the model's "
            "`observation_space` the environment's bounds."
        )


def probe(agents: Sequence[Agent], config: EnvConfig) -> Preferences:
    """Return the agents' preferences along the same few random steps, as [agents, steps, actions]."""
    with playing("a trial of the model"):
        return np.array([_first_answers(agent, [random_walk(config)]) for agent in agents])


def convert_model(given: Any, env: EnvConfig, name: str) -> "Checkpoint | None":
    """Copy a model into a checkpoint that acts as it does, or return None if it must stay live."""
    from llmens.agents.live_agent import LiveAgent
    from llmens.agents.networks import build_agent

    live, info = LiveModel.of(given, name), env_info(env)
    live.check_statistics(name)
    if not _is_unchanged(live):
        return None
    try:
        checkpoint = _read(live, env)
    except (UserError, pickle.PicklingError, TypeError, AttributeError) as error:
        logger.debug("%s stays live: %s", name, error)
        return None
    try:
        agent = LiveAgent(given, info, name)
    except UserError:  # the reader has worked out wrappers from the model's space, as it does for its file
        return checkpoint
    policy, device = live.model.policy, live.model.policy.device
    try:  # a GPU may keep only three digits, and the copy would then seem to differ
        policy.cpu()
        ours, theirs = probe([build_agent(checkpoint, info), agent], env)
    finally:
        policy.to(device)
    if isinstance(actions := info.action_space, MultiDiscreteActions):  # logits are equal up to a constant
        ours, theirs = (actions.by_part(lambda part: part - part.max(-1, keepdims=True), one) for one in (ours, theirs))
        if not agent.gives_scores:
            ours, theirs = (np.array(actions.likeliest(one, None)) for one in (ours, theirs))
    return checkpoint if np.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * max(1, np.abs(theirs).max())) else None


def _is_unchanged(live: LiveModel) -> bool:
    """Say whether only library code gives the model's actions. A trial might miss what the user's own code changes."""
    if not is_a(live.model, "BaseAlgorithm") or (policy := library_policy(live.model)) is None:
        return False
    if is_a(live.statistics, "VecNormalize") and not has_library_methods(
        live.statistics, "normalize_obs", "_normalize_obs"
    ):
        return False
    return all(
        type(module).__module__.startswith(_LIBRARIES)
        and not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
        for module in policy.modules()
    )


def _read(live: LiveModel, env: EnvConfig) -> "Checkpoint":
    from llmens.importers.formats import read_member

    with TemporaryDirectory() as scratch:
        folder, settings = Path(scratch), dict[str, Any](statistics="none")
        live.model.save(folder / "model.zip")
        if isinstance(live.statistics, Path):
            settings["statistics"] = str(live.statistics)
        elif live.statistics is not None:  # a VecNormalize cannot save itself without an environment
            fields = {key: value for key, value in vars(live.statistics).items() if key in _STATISTICS_FIELDS}
            (folder / "statistics.pkl").write_bytes(pickle.dumps(SimpleNamespace(**fields)))
            settings["statistics"] = "statistics.pkl"
        if live.frame_stack > 1:
            settings |= {"frame_stack": live.frame_stack, "padding": "zeros"}
        return read_member(FileMember(file="model.zip", **settings), folder, env)
