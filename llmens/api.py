"""The Python interface. `docs/library.md` lists it; everything else in the package is private."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from llmens.agents.agent import Agent, Kind
from llmens.agents.function_agent import FunctionAgent
from llmens.agents.network_agent import NetworkAgent
from llmens.agents.pool import Pool
from llmens.agents.readers import read_checkpoint
from llmens.agents.sources import agent_files
from llmens.config.methods import COMBINERS
from llmens.config.strict import parse
from llmens.devices import resolve_device
from llmens.ensemble.exported import load_ensemble
from llmens.ensemble.playable import Ensemble
from llmens.ensemble.recipe import Actor, Recipe
from llmens.envs.handed_over import GameEnv
from llmens.envs.make import env_info, make_game
from llmens.envs.spec import EnvSpec
from llmens.errors import UserError, did_you_mean
from llmens.situations.rules import read_rules, shipped_rules

if TYPE_CHECKING:
    import pandas as pd

PathName = str | PathLike[str]
Kwargs = Mapping[str, Any] | None


def load(
    folder: PathName,
    *,
    functions: Mapping[str, Callable[[Any], Any]] | None = None,
    llm: Kwargs = None,
    device: str = "cpu",
) -> Ensemble:
    """The ensemble that `llmens export` or `llmens ensemble` wrote."""
    return load_ensemble(Path(folder), functions or {}, llm, resolve_device(device))


def load_agent(source: PathName, env: str, *, env_kwargs: Kwargs = None, device: str = "cpu") -> Agent:
    """An agent from a file of ours, Stable-Baselines3's or CleanRL's, or from `hf://owner/repo`."""
    checkpoint = read_checkpoint(agent_files(fspath(source), Path())[0], env_info(_spec(env, env_kwargs)))
    return NetworkAgent(checkpoint, resolve_device(device))


def as_agent(function: Callable[[Any], Any], env: str, *, env_kwargs: Kwargs = None, kind: Kind = "values") -> Agent:
    """`function` takes one observation, and returns an action or one number for each action."""
    actions = env_info(_spec(env, env_kwargs)).actions
    return FunctionAgent(function, actions, kind, getattr(function, "__name__", "function"))


def build_ensemble(
    agents: Mapping[str, Agent] | Sequence[Agent],
    env: str,
    method: str | Mapping[str, str] = "majority_vote",
    *,
    env_kwargs: Kwargs = None,
    rules: PathName | None = None,
    interval: int = 30,
    temperature: float = 0.5,
    epsilon: float = 0.0,
) -> Ensemble:
    """`method` is a combiner, an agent's name, or one of those for each situation of the rules."""
    named = dict(agents) if isinstance(agents, Mapping) else {f"agent{row}": one for row, one in enumerate(agents)}
    if not named:
        raise UserError("an ensemble needs at least one agent.")
    pool = Pool(named, env_info(_spec(env, env_kwargs)))

    def actor(name: str) -> Actor:
        if name in named:
            return Actor(kind="member", name=name)
        if name not in COMBINERS:
            raise UserError(f'no agent or combiner "{name}". {did_you_mean(name, [*named, *COMBINERS])}')
        return parse(Actor, {"kind": "committee", "name": name, "temperature": temperature}, "build_ensemble")

    fields: dict[str, Any] = {"epsilon": epsilon, "interval": interval}
    if isinstance(method, str):
        return Ensemble(parse(Recipe, {"actors": [actor(method)], **fields}, "build_ensemble"), pool)
    labeller = read_rules(Path(rules), pool.env) if rules else shipped_rules(pool.env)
    if labeller is None:
        raise UserError(f"no rules are shipped for {env}. Pass a file of your own as rules=.")
    situations = [situation.name for situation in labeller.situations]
    if set(method) != set(situations):
        raise UserError(f"`method` must name who acts in each of the rules' situations: {', '.join(situations)}.")
    names = list(dict.fromkeys(method.values()))
    table = [names.index(method[situation]) for situation in situations]
    fields |= {"actors": [actor(name) for name in names], "rule": "table", "labeller": "rules", "table": table}
    return Ensemble(parse(Recipe, fields, "build_ensemble"), pool, labeller)


def evaluate(
    ensemble: Ensemble,
    env: str,
    *,
    env_kwargs: Kwargs = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int = 27_000,
) -> "pd.DataFrame":
    """Rows of the `results` view for the ensemble, its best member and random play, on the same test seeds."""
    from llmens.ensemble.comparison import compare_with_members

    return compare_with_members(ensemble, _spec(env, env_kwargs), episodes, seed, max_steps)


def make_env(env: str, **env_kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Plays as `gymnasium.make` does, and keeps all that `Ensemble.predict` may need of it."""
    return GameEnv(make_game(_spec(env, env_kwargs)))


def _spec(env: str, kwargs: Kwargs) -> EnvSpec:
    return parse(EnvSpec, {"id": env, "kwargs": dict(kwargs or {})}, "env")
