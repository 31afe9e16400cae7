"""Checks, before any work is done, that a learner can be trained on an environment."""

import math

import psutil

from llmens.core.errors import UserError
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import training_preprocessor
from llmens.training.learner import TrainingSettings

_SLOT_BYTES = 32  # what is stored beside each observation, rounded up
_COPIES = 2  # on resuming, the save is read beside the buffer that it fills


def check_trainable(settings: TrainingSettings, env: EnvInfo, at_once: int) -> None:
    """Refuse settings with which `at_once` learners cannot train on `env` at the same time on this machine."""
    if env.action_space.kind != "discrete":
        raise UserError(
            f"our learners take Discrete actions, and {env.name} has others. "
            "Train its agents with another tool, such as Stable-Baselines3, and name their files in the pool."
        )
    settings.suited_to(env).check(env, at_once)


def check_buffer_fits(setting: str, slots: int, env: EnvInfo, at_once: int, *, whole_stacks: bool) -> None:
    """Refuse a buffer of `slots` observations, or of their latest frames, that would not fit in memory."""
    preprocessor = training_preprocessor(env)
    values = math.prod(preprocessor.shape(env)) // (1 if whole_stacks else preprocessor.stack)
    per_slot = (values * (4 if env.kind == "vector" else 1) + _SLOT_BYTES) * _COPIES * at_once
    memory = psutil.virtual_memory().total
    if slots * per_slot > memory:
        raise UserError(
            f"{setting} of {slots:,} needs {slots * per_slot / 2**30:,.1f} GiB with {at_once} training at once, "
            f"and this machine has {memory / 2**30:.1f} GiB. Lower it to well under {memory // per_slot:,}"
            f"{', or lower runtime.workers' if at_once > 1 else ''}."
        )
