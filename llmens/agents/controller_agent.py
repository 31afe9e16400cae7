"""A controller of formulas alone, as a member of a pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from llmens.agents.agent import Preferences
from llmens.agents.checkpoint import Checkpoint, imported_spec
from llmens.envs.config import EnvInfo
from llmens.envs.preprocessing import Preprocessor
from llmens.rules.controller import Controller
from llmens.rules.rule_set import RuleSet


def controller_checkpoint(rule_set: RuleSet, env: EnvInfo) -> Checkpoint:
    spec = imported_spec(env, "values", Preprocessor(kind="vector"), "controller")
    return Checkpoint(spec, [], {}, controller=rule_set)


class ControllerAgent:
    def __init__(self, checkpoint: Checkpoint, env: EnvInfo) -> None:
        assert checkpoint.controller
        if members := checkpoint.controller.members:
            raise ValueError(f"it lets {members[0]} act, so it is no agent on its own")
        self.checkpoint, self.spec = checkpoint, checkpoint.spec
        self.controller = Controller(checkpoint.controller, env.action_space)

    def preferences(self, observations: Sequence[Any]) -> Preferences:
        return self.controller.decide(np.asarray(observations, np.float64))[1]
