"""The Python interface. `docs/library.md` lists it; everything else in the package is private."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

from llmens.agents.agent import Agent, AgentSpec, FileMember, Kind
from llmens.agents.functions import FunctionAgent
from llmens.agents.networks import NetworkAgent, build_agent
from llmens.agents.pool import Pool
from llmens.core.devices import resolve_device
from llmens.core.errors import UserError, did_you_mean
from llmens.core.seeding import episode_seed
from llmens.core.settings import parse
from llmens.core.user_code import IN_PROCESS, is_live_model, object_scope, reference_to
from llmens.core.warning_filters import shielded
from llmens.envs.arguments import Conditions, EnvArgument, Wrappers, env_config, settings_of_test_env
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.make import create_env, default_max_steps, env_info
from llmens.envs.user_env import GymnasiumEnv
from llmens.experience.budget import Budget
from llmens.experience.collector import Collector
from llmens.experience.jobs import run_here
from llmens.export.ensemble import Ensemble
from llmens.export.loading import load_ensemble
from llmens.importers.formats import read_member
from llmens.importers.live import agent_of_model, check_code_agents
from llmens.methods.baselines import Random
from llmens.methods.committees import COMMITTEES
from llmens.methods.method import Profile
from llmens.methods.settings import EvaluateSettings, Evaluation
from llmens.methods.tables import TableSpec
from llmens.policies.policy import Actor
from llmens.policies.spec import FixedSpec, Resources
from llmens.selection.subsets import Subset
from llmens.situations.labellers.rules import read_rules, shipped_rules
from llmens.stages.evaluator import Evaluator
from llmens.workspace.agent_import import find_export
from llmens.workspace.params import RuntimeSettings, Sections

if TYPE_CHECKING:
    import pandas as pd

    from llmens.stages.fit import Fitted

logger = logging.getLogger(__name__)

PathName = str | PathLike[str]
Kwargs = Mapping[str, Any] | None


@shielded()
@object_scope()
def fit(
    agents: Any,
    env: EnvArgument,
    *,
    out: PathName | None = None,
    env_kwargs: Kwargs = None,
    test_env: EnvArgument | None = None,
    test_env_kwargs: Kwargs = None,
    conditions: Conditions = (),
    wrappers: Wrappers = (),
    progress: bool = True,
    **settings: Any,
) -> "Fitted":
    """Find the strongest policy of these agents, and test it against the best of them, as `llmens ensemble` does.

    `agents` is one, a list or a dict by name of: files, folders, `hf://` addresses, functions, live models, and what
    `load_agent` and `as_agent` give. `settings` are the keys of `params.yaml`, such as `budget=100_000` and
    `evaluate={"episodes": 50}`, and the settings of an agent's file, such as `statistics`. Paths in them start at the
    working folder.

    With `out`, that folder becomes a workspace. A second call replaces its results and reuses its finished jobs, unless
    an object that was passed or one of your modules has changed. Objects are never stored, so `llmens run` works there
    only if every function can be imported as `module:name` and every model could be written as a file.
    """
    from llmens.stages.fit import fit_study

    folder = None if out is None else Path(_path(out, "out")).expanduser()
    config = env_config(env, env_kwargs, wrappers, conditions)
    settings |= settings_of_test_env(env, env_kwargs, test_env, test_env_kwargs)
    return fit_study(agents, config, folder, settings, progress)


@shielded()
@object_scope()
def compare(
    agents: Any,
    env: EnvArgument,
    *,
    env_kwargs: Kwargs = None,
    conditions: Conditions = (),
    wrappers: Wrappers = (),
    progress: bool = True,
    **settings: Any,
) -> "pd.DataFrame":
    """Rank two or more agents on the same seeds, as `llmens compare` does. Return rows of `results`, the best first.

    `agents` is what `fit` takes, and may also hold exports and ensembles. `settings` are `episodes`, `budget`, `seed`,
    `objective`, `limits`, `evaluate`, `runtime` and the settings of an agent's file. The table's `attrs` hold the
    `answer` in words, and the `steps` that were played.
    """
    from llmens.stages.compare import compare_agents

    return compare_agents(agents, env_config(env, env_kwargs, wrappers, conditions), settings, progress)


@shielded()
def load(
    folder: PathName,
    *,
    functions: Kwargs = None,
    llm: Kwargs = None,
    device: str = "cpu",
) -> Ensemble:
    """Load the ensemble that `llmens export` or `llmens ensemble` wrote.

    `functions` gives, by name, any code of yours that it calls. `llm` is that section of `params.yaml`, which it needs
    only if it calls a model as it plays.
    """
    functions = _mapping(functions, "functions")
    for name, function in functions.items():
        is_code = callable(function) or is_live_model(function)
        _require(is_code, f'functions["{name}"]', "a function, a class or a model with `predict`", function)
    llm = None if llm is None else _mapping(llm, "llm")
    path = Path(_path(folder, "folder"))
    return load_ensemble(find_export(path) or path, functions, llm, _device(device))


@shielded()
@object_scope()
def load_agent(
    source: PathName,
    env: EnvArgument,
    *,
    env_kwargs: Kwargs = None,
    wrappers: Wrappers = (),
    device: str = "cpu",
    **settings: Any,
) -> Agent:
    """Load an agent from a file of ours, Stable-Baselines3's or CleanRL's, an ONNX file, or `hf://owner/repo`.

    `settings` are those of a pool's `file` entry, such as `statistics` and `frame_stack`.
    """
    if isinstance(settings.get("statistics"), PathLike):
        settings["statistics"] = _path(settings["statistics"], "statistics")
    if callable(own := settings.get("observation_wrappers")) or isinstance(own, list | tuple):
        listed = [own] if callable(own) else own
        settings["observation_wrappers"] = [reference_to(one) if callable(one) else one for one in listed]
    member = parse(FileMember, settings | {"file": _path(source, "source")}, "load_agent")
    config = env_config(env, env_kwargs, wrappers)
    return build_agent(read_member(member, Path(), config), env_info(config), _device(device))


@shielded()
@object_scope()
def as_agent(
    function: Any,
    env: EnvArgument,
    *,
    env_kwargs: Kwargs = None,
    wrappers: Wrappers = (),
    kind: Kind = "values",
) -> Agent:
    """Make an agent of a function, or of a live model with the `predict` of Stable-Baselines3.

    A function takes one observation, and returns an action or a number for each action. A model may come in a pair with
    its VecNormalize.
    """
    if is_live_model(function):
        name = type(function[0] if isinstance(function, tuple) else function).__name__
        return agent_of_model(function, env_config(env, env_kwargs, wrappers), name)
    _require(callable(function), "function", "a function of one observation, or a model with `predict`", function)
    _require(isinstance(kind, str) and kind in ("values", "logits"), "kind", '"values" or "logits"', kind)
    actions = env_info(env_config(env, env_kwargs, wrappers)).action_space
    return FunctionAgent(function, actions, kind, getattr(function, "__name__", "function"))


@shielded()
@object_scope()
def build_ensemble(
    agents: Mapping[str, Any] | Sequence[Any],
    env: EnvArgument,
    method: str | Mapping[str, str] | None = None,
    *,
    env_kwargs: Kwargs = None,
    wrappers: Wrappers = (),
    rules: PathName | None = None,
    interval: int = 30,
    temperature: float = 0.5,
    epsilon: float = 0.0,
) -> Ensemble:
    """Combine agents. `method` is a combiner, an agent's name, or one of those for each situation of the rules.

    The default is `majority_vote`, or `median_action` for continuous actions. Without `rules`, the situations are those
    of the rules that are shipped for the environment.
    """
    config = env_config(env, env_kwargs, wrappers)
    named = _named_agents(agents, config)
    pool = Pool(named, env_info(config))
    if method is None:
        method = "median_action" if pool.env.action_space.kind == "box" else "majority_vote"
    _require(isinstance(method, str | Mapping), "method", "a name, or a dict of a name for each situation", method)

    def actor(name: str) -> Actor:
        _require(isinstance(name, str), "method", "the name of an agent or a combiner", name)
        if name in named:
            return Actor(kind="member", name=name)
        if name not in (combiners := [one.name for one in COMMITTEES if one.suits(pool.env)]):
            raise UserError(f'no agent or combiner "{name}". {did_you_mean(name, [*named, *combiners])}')
        return parse(Actor, {"kind": "committee", "name": name, "temperature": temperature}, "build_ensemble")

    named_env = None if any(one.startswith(f"{IN_PROCESS}:") for one in config.references) else config
    if isinstance(method, str):
        fixed = parse(FixedSpec, {"actors": [actor(method)], "epsilon": epsilon}, "build_ensemble")
        return Ensemble(fixed, Resources(pool), env=named_env)
    labeller = read_rules(Path(_path(rules, "rules")), pool.env) if rules else shipped_rules(pool.env)
    if labeller is None:
        raise UserError(f"no rules are shipped for {pool.env.name}. Pass a file of your own as rules=.")
    situations = [situation.name for situation in labeller.situations]
    if set(method) != set(situations):
        raise UserError(f"`method` must name who acts in each of the rules' situations: {', '.join(situations)}.")
    names = list(dict.fromkeys(actor(name).name for name in method.values()))
    table = [names.index(method[situation]) for situation in situations]
    fields = {"actors": [actor(name) for name in names], "epsilon": epsilon, "interval": interval, "table": table}
    spec = parse(TableSpec, {**fields, "labeller": "rules"}, "build_ensemble")
    return Ensemble(spec, Resources(pool, lambda _: labeller), env=named_env)


@shielded()
@object_scope()
def evaluate(
    ensemble: Ensemble,
    env: EnvArgument,
    *,
    env_kwargs: Kwargs = None,
    conditions: Conditions = (),
    wrappers: Wrappers = (),
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
) -> "pd.DataFrame":
    """Play the ensemble, its best member and random actions on the same seeds, and return rows of `results`."""
    import pandas as pd

    from llmens.importers.score_check import check_scores
    from llmens.report.results import results_table

    _require(isinstance(ensemble, Ensemble), "ensemble", "what `load` or `build_ensemble` gives", ensemble)
    config = env_config(env, env_kwargs, wrappers, conditions)
    max_steps = default_max_steps(config) if max_steps is None else max_steps
    counts = {"episodes": episodes, "max_steps": max_steps, "epsilon": ensemble._spec.epsilon}
    playing = parse(EvaluateSettings, counts, "evaluate")
    envs, pool = EnvPool(config), ensemble._resources.pool
    ensemble._check_fits(envs.info)
    playing = playing.model_copy(update={"validate_episodes": math.ceil(episodes / 2)})
    seed = parse(Sections, {"seed": seed}, "evaluate").seed
    settings = Evaluation(env=envs.config, members=[], seed=seed, evaluate=playing)
    networks = {name: agent.checkpoint for name, agent in pool.agents.items() if isinstance(agent, NetworkAgent)}
    check_code_agents([agent for agent in pool.agents.values() if isinstance(agent, FunctionAgent)], envs.config)
    check_scores(networks, len(pool.agents), envs.config, seed)

    collector = Collector(ensemble._resources, envs, seed, playing.max_steps)
    budget = Budget(partial(run_here, collector), 0, is_given=False, steps=0)
    evaluator = Evaluator(settings, budget, Profile())
    if evaluator.counts.fewest > episodes:
        logger.warning("episodes=%d is too few for a verdict, so %d are played.", episodes, evaluator.counts.fewest)
    context = evaluator.context(Subset("", list(pool.agents)), budget)
    best = context.best if pool.agents else ensemble._spec  # a controller may have no members
    tested, _ = evaluator.test({**Random().fit(context).specs, "best_single": best, "selected": ensemble._spec})
    rows = [
        {"method": method, "repeat": 0, "seed": episode_seed(seed, 0, "test", index), "score": score}
        for method, stats in tested.items()
        for index, score in enumerate(stats.scores)
    ]
    is_one_episode = all(len(set(tested[name].digests)) == 1 for name in ("best_single", "selected"))
    results = results_table("", envs.config.id, pd.DataFrame(rows), seed, is_one_episode)
    return results.drop(columns="study").replace({"method": {"selected": "ensemble"}}).set_index("method")


@shielded()
@object_scope()
def make_env(env: EnvArgument, *, wrappers: Wrappers = (), **env_kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Make an environment as `gymnasium.make` does, which keeps all that `Ensemble.predict` may need of it."""
    return GymnasiumEnv(create_env(env_config(env, env_kwargs, wrappers)))


def _require(is_right: bool, argument: str, expected: str, given: object) -> None:
    if not is_right:
        raise UserError(f"{argument} should be {expected}, not {given!r:.80}.")


def _mapping(given: Kwargs, argument: str) -> dict[str, Any]:
    _require(given is None or isinstance(given, Mapping), argument, "a dict", given)
    return dict(given or {})


def _path(given: PathName, argument: str) -> str:
    _require(isinstance(given, str | PathLike) and isinstance(fspath(given), str), argument, "a path", given)
    return fspath(given)


def _device(device: str) -> str:
    name = parse(RuntimeSettings, {"device": str(device)}, "").device  # a torch.device prints as its name
    try:
        return resolve_device(name)
    except UserError:
        raise UserError(f'device: this machine has no device "{name}". Use "auto" or "cpu".') from None


def _named_agents(agents: Mapping[str, Any] | Sequence[Any], env: EnvConfig) -> dict[str, Agent]:
    _require(isinstance(agents, Iterable) and not isinstance(agents, str), "agents", "a dict or list of agents", agents)
    named = dict(agents) if isinstance(agents, Mapping) else {f"agent{row}": one for row, one in enumerate(agents)}
    if not named:
        raise UserError("an ensemble needs at least one agent.")
    for name, agent in named.items():
        _require(isinstance(name, str), "an agent's name", "text", name)
        if is_live_model(agent):
            named[name] = agent = agent_of_model(agent, env, name)
        is_agent = isinstance(getattr(agent, "spec", None), AgentSpec)
        _require(is_agent, f'the agent "{name}"', "what `load_agent` or `as_agent` gives, or a model", agent)
    return named
