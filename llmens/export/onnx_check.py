"""Scoring an ONNX file on the episodes of the policy that it was made from. No other part of an export plays."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.onnx_agent import open_session
from llmens.core.objective import RETURN, Measures, Objective
from llmens.core.seeding import Phase, episode_seed
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.failures import playing
from llmens.envs.step_count import OutOfStepsError, step_count
from llmens.experience.rollout import rollout
from llmens.export.folder import Manifest, Origin
from llmens.export.onnx_actors import NotExactError, OnnxInputs, OnnxPolicy
from llmens.policies.episode import Episode
from llmens.policies.policy import Policy, consulted

_FEWEST_EPISODES = 6  # for a score, unless the test had fewer
_TRIAL_EPISODES = 12  # in which a file is compared with a policy that has no test
_TRIAL_STEPS = {"vector": 500, "image": 60, "atari": 60}
_HISTORY_KEY = -1  # among an episode's observations, where members' keys count from 0
_REPLAYED_AT_ONCE = 128


class Recording(NamedTuple):
    """One episode of a policy. Each sequence has an entry for every step, with what the policy saw before it acted."""

    observations: Sequence[Any]
    """`EnvState.state` of a vector environment, and otherwise the image, max-pooled if the members take it so."""
    masks: Sequence[Any]
    """It is read only if the environment has masks."""
    new_lives: Sequence[bool]
    """It is read only if a member presses FIRE at each new life."""
    actions: Sequence[Any]
    """As in `Episode.actions`."""


class Checked(NamedTuple):
    """The file that keeps the policy's score, or else the last that was tried."""

    file: OnnxPolicy
    measures: list[Measures]
    """The file's, on the first of the policy's episodes."""
    wanted: list[Measures]
    """The policy's, on the same episodes."""
    keeps_score: bool
    rounds_observations: bool
    """Whether the type of the file's input lost digits of an observation."""


class _FilePolicy(Policy):
    """It plays an ONNX file as the lines of its README do."""

    def __init__(self, file: OnnxPolicy, policy: Policy) -> None:
        super().__init__(policy.pool, policy.actors, 0.0)
        try:
            self._inputs, self._session = file.inputs, open_session(file.model)
        except ValueError as error:  # a member's own graph may use operators of another domain
            raise NotExactError("ONNX Runtime cannot load its members' graphs as one") from error
        self.rounds_observations = False

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = True) -> list[Any]:
        for episode in episodes:
            episode.observe({}, watch_lives=self._inputs.takes_new_life)
        observations, masks, new_lives = zip(*(_seen(self._inputs, episode) for episode in episodes), strict=True)
        for episode, latest in zip(episodes, observations, strict=True):
            stack = episode.observations.get(_HISTORY_KEY) or self._first_stack(latest)
            episode.observations[_HISTORY_KEY] = [*stack[1:], latest]
        actions = self._run([episode.observations[_HISTORY_KEY] for episode in episodes], masks, new_lives)
        for episode, action in zip(episodes, actions, strict=True):
            episode.actions.append(action)
        return actions

    def repeats(self, recording: Recording) -> bool:
        """Tell whether the file takes the recorded action at every step."""
        depth, steps = self._inputs.history.stack, len(recording.actions)
        padded = [*self._first_stack(recording.observations[0])[1:], *recording.observations]
        for start in range(0, steps, _REPLAYED_AT_ONCE):
            part = slice(start, start + _REPLAYED_AT_ONCE)
            stacks = [padded[step : step + depth] for step in range(steps)[part]]
            actions = self._run(stacks, recording.masks[part], recording.new_lives[part])
            if not np.array_equal(actions, recording.actions[part]):
                return False
        return True

    def _first_stack(self, first: NDArray[Any]) -> list[NDArray[Any]]:
        history = self._inputs.history
        filler = np.reshape(history.fill, first.shape) if history.fill else np.zeros_like(first)
        return [first if history.pad == "repeat" else filler] * history.stack

    def _run(self, stacks: Sequence[Any], masks: Sequence[Any], new_lives: Sequence[bool]) -> list[Any]:
        inputs, given = self._inputs, np.reshape(stacks, [len(stacks), *self._inputs.shape])
        feeds = {"observation": given.astype(inputs.dtype)}
        self.rounds_observations |= not np.array_equal(feeds["observation"], given)
        if inputs.env.masked:
            feeds["action_masks"] = np.array(masks, bool)
        if inputs.takes_new_life:
            feeds["new_life"] = np.array(new_lives, bool)
        return list(map(inputs.env.action_space.from_env, self._session.run(["action"], feeds)[0]))


def check_files(
    files: Sequence[OnnxPolicy],
    policy: Policy,
    manifest: Manifest,
    env: EnvConfig,
    recordings: Sequence[Recording],
) -> Checked:
    """Find the first of a policy's files that keeps the objective and the limits, within the present allowance.

    `recordings` are the policy's first test episodes, in order. Where a file repeats every action of one, it has that
    episode's score. It plays the others. Without a test, the policy first plays a few short episodes for comparison.
    Raise `OutOfStepsError` if the allowance pays for too few episodes.
    """
    origin, max_steps, count = manifest.origin, manifest.max_steps or sys.maxsize, step_count()
    objective, fewest = origin.objective if origin else RETURN, _FEWEST_EPISODES
    if origin and origin.score:
        returns = origin.scores or [origin.score.mean] * origin.score.episodes  # earlier releases stored only the mean
        wanted, fewest = origin.measures or [{"return": one} for one in returns], max(fewest, objective.fewest_episodes)
        seeds, errors = _seeds(origin.seed, "test", len(wanted), origin.first_seed), [0] * (len(files) - 1) + [2]
    else:
        seeds, errors = _seeds(0, "validate", _TRIAL_EPISODES), [2] * len(files)
        share = count.left / (_TRIAL_EPISODES * (1 + len(files)))
        max_steps = int(max(1, min(max_steps, _TRIAL_STEPS[policy.pool.env.kind], share)))
        recordings, wanted = _record(policy, files[0].inputs, env, seeds, max_steps, objective)
    fewest, seeds = min(len(seeds), fewest), dict(islice(seeds.items(), len(wanted)))
    for place, file in enumerate(files):
        player, share = _FilePolicy(file, policy), count.left / (len(files) - place)
        known = {index: wanted[index] for index, one in enumerate(recordings) if not file.draws and player.repeats(one)}
        if len(known) < len(wanted):
            envs = EnvPool(env)
            known = known if envs.checked.reproducible else {}  # or else the repeated episodes are a biased sample
            # The fewest episodes may take every step. The others leave the later files their shares.
            for episodes, limit in ((fewest, count.limit), (len(wanted), count.played + share)):
                left = {index: seed for index, seed in islice(seeds.items(), episodes) if index not in known}
                with count.up_to(limit):
                    known |= {one.index: one.measures for one in _play(player, envs, left, max_steps, objective)}
        own = [known[index] for index in takewhile(known.__contains__, seeds)]
        if len(own) < fewest:
            raise OutOfStepsError
        # The short episodes of a policy without a test may end before they show the objective.
        judges = [objective] if origin and origin.score else [objective, RETURN]
        if keeps := all(_keeps_score(own, wanted[: len(own)], judge, origin, errors[place]) for judge in judges):
            break
    return Checked(file, own, wanted[: len(own)], keeps, player.rounds_observations)


def _keeps_score(
    measures: list[Measures], wanted: list[Measures], objective: Objective, origin: Origin | None, errors: int
) -> bool:
    """A file may lose half of the gain over the best single agent, or 5% of a score without a gain, but no limit.

    It may also lose `errors` standard errors of the paired difference, so that bad luck does not refuse it.
    """
    if objective.excess(measures) > objective.excess(wanted):
        return False
    terms = objective.terms_of(wanted)
    losses, allowed = terms - objective.terms_of(measures), 0.05 * abs(terms.mean())
    if origin and origin.score and origin.best_single:
        own, best = origin.score.mean, origin.best_single.mean
        if origin.measures:
            own, best = (objective.terms_of(one).mean() for one in (origin.measures, origin.best_measures))
        allowed = (own - best) / 2 if own > best and not math.isclose(own, best) else allowed
    return bool(losses.mean() <= max(allowed, errors * losses.std() / math.sqrt(max(len(losses) - 1, 1))))


def _seeds(root: int, phase: Phase, count: int, first: int = 0) -> dict[int, int]:
    return {index: episode_seed(root, 0, phase, first + index) for index in range(count)}


def _seen(inputs: OnnxInputs, episode: Episode) -> tuple[NDArray[Any], NDArray[np.bool_], bool]:
    """Return this step's observation, mask and whether a life begins."""
    env, state = inputs.env, episode.env_state
    latest = state.state if env.kind == "vector" else state.observation
    latest = np.maximum(latest, state.previous_frame) if inputs.history.max_pool and env.kind == "atari" else latest
    mask = state.action_mask if env.masked else None
    return np.array(latest), np.ones(env.actions, bool) if mask is None else mask, episode.new_life


def _record(
    policy: Policy, inputs: OnnxInputs, env: EnvConfig, seeds: dict[int, int], max_steps: int, objective: Objective
) -> tuple[list[Recording], list[Measures]]:
    seen = defaultdict[int, list[Any]](list)
    preprocessors = policy.pool.preprocessors(consulted(policy.actors, policy.pool.agents))

    def before_step(episode: Episode) -> None:
        episode.observe(preprocessors, watch_lives=inputs.takes_new_life)
        seen[episode.index].append(_seen(inputs, episode))

    played = _play(policy, EnvPool(env), seeds, max_steps, objective, before_step)
    recordings = [Recording._make([*zip(*seen[one.index], strict=True), one.actions]) for one in played]
    return recordings, [one.measures for one in played]


def _play(
    policy: Policy,
    envs: EnvPool,
    seeds: dict[int, int],
    max_steps: int,
    objective: Objective,
    before_step: Callable[[Episode], None] | None = None,
) -> list[Episode]:
    """Play the seeds, by their index. Return the first episodes, as many as the allowance pays for."""
    episodes = (Episode(index, seed, objective=objective) for index, seed in seeds.items())
    with playing("the check of the ONNX file"):
        return list(rollout(policy, envs, episodes, max_steps, before_step, min(max_steps, _TRIAL_STEPS["vector"])))
