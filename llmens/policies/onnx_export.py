"""An ONNX export: which policy is written, the check of the file's actions against ours, and its folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from llmens.agents.onnx_agent import open_session
from llmens.agents.pool import action_masks
from llmens.core.errors import UserError
from llmens.core.seeding import episode_seed
from llmens.envs.actions import BoxActions
from llmens.envs.checking import EnvPool
from llmens.envs.config import EnvConfig
from llmens.envs.env import mask_method
from llmens.envs.failures import playing
from llmens.envs.preprocessing import Preprocessor
from llmens.policies.episode import Episode
from llmens.policies.export_folder import ONNX_FILE, Manifest, Score, earlier_export, write_folder
from llmens.policies.export_readme import OnnxUse, onnx_readme, score_in_words
from llmens.policies.onnx_policy import NotExactError, OnnxPolicy, write_policy
from llmens.policies.policy import Policy
from llmens.policies.rollout import rollout, rollout_steps

_HISTORY_KEY = -1  # among an episode's observations, where members' keys count from 0
_CHECKED_STEPS = {"vector": 3_000, "image": 600, "atari": 600}
_REPLAYED_STEPS = {"vector": 200_000, "image": 20_000, "atari": 20_000}
_EPISODES_AT_ONCE = 6
_MOST_DIFFERING = 0.01  # of the actions. The file computes in single precision, which can turn a near tie.
_TOLERANCE = 1e-3  # of half a continuous action's range


class Candidate(NamedTuple):
    """A policy that may be written. It is not built if its manifest shows that it cannot be."""

    manifest: Manifest
    build: Callable[[], Policy]


class Written(NamedTuple):
    """The outcome of an ONNX export."""

    text: str
    """What to tell the user."""
    is_distilled: bool
    """Whether the distilled network stands in for the policy that was asked for."""


class _FilePolicy(Policy):
    """It plays the ONNX file. If it is given our policy too, it counts the actions in which the two differ."""

    def __init__(self, written: OnnxPolicy, policy: Policy, *, compares: bool) -> None:
        super().__init__(policy.pool, policy.actors, 0.0)
        self._inputs, self._session = written.inputs, open_session(written.model)
        self._ours = policy if compares else None
        self.steps = self.differing = 0

    def act(self, episodes: Sequence[Episode], *, deterministic: bool = True) -> list[Any]:
        space = self.pool.env.action_space
        if self._ours:
            expected = self._ours.act(episodes, deterministic=True)
        else:
            for episode in episodes:
                episode.observe({}, watch_lives=self._inputs.takes_new_life)
        feeds = {"observation": np.array([self._observation(episode) for episode in episodes])}
        if self.pool.env.masked:
            masks = action_masks(episodes)
            feeds["action_masks"] = np.ones((len(episodes), space.size), bool) if masks is None else masks
        if self._inputs.takes_new_life:
            feeds["new_life"] = np.array([episode.new_life for episode in episodes])
        actions = list(map(space.from_env, self._session.run(["action"], feeds)[0]))
        self.steps += len(episodes)
        if self._ours:
            tolerance = _TOLERANCE * space.half_range if isinstance(space, BoxActions) else 0
            is_close = np.abs(np.subtract(actions, expected)) <= tolerance
            self.differing += int((~is_close.reshape(len(episodes), -1).all(axis=1)).sum())
            return expected
        for episode, action in zip(episodes, actions, strict=True):
            episode.actions.append(action)
        return actions

    def _observation(self, episode: Episode) -> Any:
        """Keep the stack of the environment's observations, as the lines of the README do."""
        inputs, history, state = self._inputs, self._inputs.history, episode.env_state
        latest = state.state if inputs.env.kind == "vector" else state.observation
        latest = np.maximum(latest, state.previous_frame) if history.max_pool and inputs.env.kind == "atari" else latest
        latest = np.asarray(latest, inputs.dtype).reshape(inputs.one_shape)
        stack = episode.observations.get(_HISTORY_KEY) or [_filler(history, latest)] * history.stack
        episode.observations[_HISTORY_KEY] = stack = [*stack[1:], latest]
        return np.reshape(stack, inputs.shape)


def _filler(history: Preprocessor, first: Any) -> Any:
    if history.pad == "repeat":
        return first
    return np.asarray(history.fill, first.dtype).reshape(first.shape) if history.fill else np.zeros_like(first)


def export_onnx(folder: Path, wanted: Candidate, distilled: Candidate | None, env: EnvConfig, cure: str) -> Written:
    """Write `wanted` if a file can play exactly as it does, or else `distilled`.

    `cure` says how to get a distilled policy where there is none.
    """
    earlier_export(folder, ONNX_FILE)  # refuses now what the writing would refuse after the check
    envs, manifest, replaces = EnvPool(env, _EPISODES_AT_ONCE), wanted.manifest, ""
    if (envs.info.space, envs.info.actions) != (manifest.env_info.space, manifest.env_info.actions):
        raise UserError(f"this policy was made for {manifest.env_info.name}, whose spaces are not those of {env.id}.")
    try:
        policy, written = _checked(wanted, envs)
    except NotExactError as error:
        why_not = f"No ONNX file can play exactly as {manifest.method} does, since {error}."
        if distilled is None:
            raise UserError(f"{why_not} {cure}") from None
        manifest, replaces = distilled.manifest, f"{why_not} This is the network that was distilled from it."
        if wanted.manifest.origin:
            replaces += f" Its teacher scores {score_in_words(wanted.manifest.origin.score)}."
        try:
            policy, written = _checked(distilled, envs)
        except NotExactError as again:
            raise UserError(f"{why_not} Nor can one play as the distilled network, since {again}.") from None
    own_score = _replayed_score(manifest, written, policy, envs) if _draws_at_random(policy) else None
    use = OnnxUse(written.inputs, env, _mask_expression(envs) if envs.info.masked else "", own_score, replaces)
    writers = {ONNX_FILE: lambda path: path.write_bytes(written.model)}
    write_folder(folder, ONNX_FILE, writers, onnx_readme(manifest, use))
    score = own_score or (manifest.origin and manifest.origin.score)
    sentences = [f"Wrote {folder / ONNX_FILE} ({len(written.model) / 1000:,.0f} KB).", replaces]
    sentences.append(f"The file scores {score_in_words(score)}." if score else "")
    return Written(" ".join(filter(None, sentences)), bool(replaces))


def _checked(candidate: Candidate, envs: EnvPool) -> tuple[Policy, OnnxPolicy]:
    """Write a policy's graph, and compare its actions with ours in real episodes."""
    if candidate.manifest.recipe.calls_llm:
        raise NotExactError("it calls an LLM")
    written = write_policy(policy := candidate.build())
    try:
        player = _FilePolicy(written, policy, compares=True)
    except ValueError as error:  # a member's own graph may use operators of another domain
        raise NotExactError("ONNX Runtime cannot load its members' graphs as one") from error
    episodes = (Episode(index, episode_seed(0, 0, "validate", index)) for index in count())
    steps = _CHECKED_STEPS[envs.info.kind]
    with playing("the check of the ONNX file"), closing(rollout_steps(player, envs, episodes, steps // 3)) as batches:
        while player.steps < steps:
            next(batches)
    if player.differing > _MOST_DIFFERING * player.steps:
        raise NotExactError(f"in single precision {player.differing} of {player.steps} checked actions differ")
    return policy, written


def _draws_at_random(policy: Policy) -> bool:
    """Tell whether a policy explores, samples, or may have to break ties, as votes and tables of values do."""
    if policy.epsilon or any(actor.kind == "member" and actor.temperature for actor in policy.actors):
        return True
    networks = [
        getattr(policy.pool.agents[one.name], "checkpoint", None) for one in policy.actors if one.kind == "member"
    ]
    has_table = any(layer.op == "lookup" for network in networks if network for layer in network.layers)
    has_vote = any(actor.kind == "committee" for actor in policy.actors)
    return policy.pool.env.action_space.kind != "box" and (has_table or has_vote)


def _replayed_score(manifest: Manifest, written: OnnxPolicy, policy: Policy, envs: EnvPool) -> Score | None:
    """Play the file on the test seeds. If episodes are long, only the first of them are played."""
    if (origin := manifest.origin) is None or manifest.max_steps is None:
        return None
    player = _FilePolicy(written, policy, compares=False)

    def episodes() -> Iterator[Episode]:
        for index in range(origin.score.episodes):
            if index < _EPISODES_AT_ONCE or player.steps < _REPLAYED_STEPS[envs.info.kind]:
                yield Episode(index, episode_seed(origin.seed, 0, "test", index))

    with playing("the ONNX file"):
        played = sorted(rollout(player, envs, episodes(), manifest.max_steps), key=lambda episode: episode.index)
    return Score.of([episode.score for episode in played], origin.seed)


def _mask_expression(envs: EnvPool) -> str:
    env = envs.take()
    env.reset(0)
    key = "action_mask" if "action_mask" in (env.last_info or {}) else "action_masks"
    expression = 'env.get_wrapper_attr("action_masks")()' if mask_method(env.gym_env) else f'info["{key}"]'
    envs.put_back(env)
    envs.release()
    return expression
