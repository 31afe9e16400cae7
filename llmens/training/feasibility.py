"""Whether a learner can be trained on an environment, known before any work is done."""

import math

import psutil

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.q_learning import most_rows
from llmens.training.settings import (
    SMALLEST_IMAGE,
    DqnSettings,
    LearnerSettings,
    NeuralSettings,
    PqnSettings,
    QLearningSettings,
)

MAX_TABLE_VALUES = 20_000_000
_SLOT_BYTES = 32  # what is stored beside each observation, rounded up
_COPIES = 2  # on resuming, the save is read beside the buffer that it fills


def check_trainable(settings: LearnerSettings, env: EnvInfo, at_once: int) -> None:
    """`at_once` is how many such learners will train at the same time on this machine."""
    settings = settings.suited_to(env)
    if isinstance(settings, QLearningSettings):
        _check_table(settings, env)
    else:
        _check_network(settings, env)
    view = training_preprocessor(env)
    observation_bytes = math.prod(view.shape(env)) * (4 if env.kind == "vector" else 1)
    if isinstance(settings, DqnSettings):
        _check_memory("replay_size", settings.replay_size, observation_bytes // view.stack, at_once)
    elif isinstance(settings, PqnSettings):
        _check_memory("rollout_steps × games", settings.rollout_steps * settings.games, observation_bytes, at_once)


def _check_network(settings: NeuralSettings, env: EnvInfo) -> None:
    if env.kind == "vector":
        seen, suited = "vectors", ["mlp"]
    else:
        _, height, width = training_preprocessor(env).shape(env)
        seen = f"images of {height} × {width}"
        suited = [network for network, side in SMALLEST_IMAGE.items() if min(height, width) >= side] or ["mlp"]
    if settings.network not in suited:
        raise UserError(
            f'network "{settings.network}" does not suit {env.name}, whose observations are {seen}. '
            f"Use {' or '.join(suited)}, or leave network out."
        )


def _check_table(settings: QLearningSettings, env: EnvInfo) -> None:
    if env.kind != "vector":
        raise UserError(f"q_learning keeps a table, which cannot hold the images of {env.name}. Use dqn or pqn.")
    fitting = [bins for bins in range(2, settings.bins + 1) if _table_fits(env, bins)] if _table_fits(env, 2) else []
    if settings.bins not in fitting:
        cure = f"Lower bins to {fitting[-1]}, or use dqn." if fitting else "Use dqn or pqn."
        raise UserError(
            f"with {settings.bins} bins, q_learning's table for {env.name} could hold more than "
            f"{MAX_TABLE_VALUES:,} values. {cure}"
        )


def _table_fits(env: EnvInfo, bins: int) -> bool:
    return most_rows(env.space, bins) * env.actions <= MAX_TABLE_VALUES


def _check_memory(setting: str, slots: int, observation_bytes: int, at_once: int) -> None:
    per_slot = (observation_bytes + _SLOT_BYTES) * _COPIES * at_once
    memory = psutil.virtual_memory().total
    if slots * per_slot > memory:
        raise UserError(
            f"{setting} of {slots:,} needs {slots * per_slot / 2**30:,.1f} GiB with {at_once} training at once, "
            f"and this machine has {memory / 2**30:.1f} GiB. Lower it to well under {memory // per_slot:,}"
            f"{', or lower runtime.workers' if at_once > 1 else ''}."
        )
