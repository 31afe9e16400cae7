"""How `gate` and `fused` play: at every step each member proposes an action, and a critic decides.

A member's features are the inputs of its linear layers. The critic reads those, and a vector observation itself.

It decides at every step because who will win the next K steps can hardly be told from the state in which they start,
and a member that wins such a stretch may still lose the episode.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from llmens.agents.pool import Features, Pool
from llmens.core.settings import Count, Name, Positive, omitted
from llmens.envs.actions import BoxActions, MultiDiscreteActions
from llmens.envs.config import EnvInfo
from llmens.policies.episode import Episode
from llmens.policies.selectors import Decision, State, due_rows, label_rows
from llmens.policies.spec import PolicySpec, Resources
from llmens.rules.formula import Floats
from llmens.situations.labeller import Labeller
from llmens.situations.variables import NetworkInputs

if TYPE_CHECKING:  # planning imports this module, and must not wait for torch
    from llmens.agents.networks import NetworkAgent
    from llmens.methods.critics.critic import Critic, CriticChoice, Proposals


class CriticSelector(NamedTuple):
    pool: Pool
    members: list[str]
    critic: "Critic"
    reads_proposals: bool
    """Whether the critic takes the proposals as features. Where there are no other features, it does so anyway."""
    labeller: Labeller | None = None
    """Its labels are only logged."""
    interval: int = 1
    derived: Callable[[Floats], Features] | None = None
    """It turns states into one more kind of feature."""
    variables: NetworkInputs | None = None
    """The formulas of `derived`."""
    encoder: "tuple[str, NetworkAgent] | None" = None
    """The member whose observations the critic's own network on images takes, and that network."""

    def initial_state(self, rng: np.random.Generator) -> None:
        return None

    def select(self, batch: Sequence[Episode], states: Sequence[None]) -> dict[int, Decision[None]]:
        return self.decisions(batch, states, self.choose(batch))

    def choose(self, batch: Sequence[Episode]) -> "CriticChoice":
        import torch

        kinds, proposals = self.inputs(batch)
        if self.encoder:
            member, network = self.encoder
            kinds.append(network.preferences(self.pool.observations(member, batch)).astype(np.float32))
        features = torch.from_numpy(np.concatenate(kinds, axis=1, dtype=np.float64))
        return self.critic.choose(features, proposals)

    def inputs(self, batch: Sequence[Episode]) -> tuple[list[Features], "Proposals"]:
        """Run the members. Return [batch, features] for each kind of feature, and their proposals."""
        outputs = self.pool.forward(self.members, batch)
        proposals = self.critic.proposals(outputs.preferences)
        if self.derived:
            outputs.features.append(self.derived(np.array([episode.env_state.state for episode in batch])))
        if outputs.features and not self.reads_proposals:
            return outputs.features, proposals
        return [*outputs.features, proposals.reshape(len(batch), -1).astype(np.float32)], proposals

    def decisions(
        self, batch: Sequence[Episode], states: Sequence[State], choice: "CriticChoice", extras: Sequence[Any] = ()
    ) -> dict[int, Decision[State]]:
        """Let the chosen actor act in each row, and label the rows that are due."""
        labels = label_rows(self.labeller, batch, due_rows(batch, self.interval)) if self.labeller else {}
        return {
            row: Decision(actor, states[row], labels.get(row), choice.preferences[row], extra)
            for row, (actor, extra) in enumerate(zip_longest(choice.actors.tolist(), extras))
        }


class CriticSpec(PolicySpec):
    """The base of the specs whose `weights` are a critic's."""

    weights: Name

    def untrained(self, resources: Resources) -> CriticSelector:
        """Return the selector, with a critic that has no networks yet."""
        raise NotImplementedError

    def selector(self, resources: Resources) -> CriticSelector:
        selector = self.untrained(resources)
        selector.critic.load(resources.weights(self.weights))
        return _fitted(selector, resources.device)

    @property
    def members(self) -> list[str]:
        return [actor.name for actor in self.actors if actor.kind == "member"]


def _fitted(selector: CriticSelector, device: str) -> CriticSelector:
    """Add the loaded critic's encoder. Raise `ValueError` unless both fit these members and the actions."""
    import torch

    from llmens.agents.networks import NetworkAgent
    from llmens.importers.formats import blank_input
    from llmens.methods.critics.encoder import FEATURES, Encoder

    env, agents = selector.pool.env, [selector.pool.agents[name] for name in selector.members]
    networks = [agent for agent in agents if isinstance(agent, NetworkAgent)]
    layers = [layer for agent in networks for layer in agent.forward([blank_input(agent.spec, env)])[0]]
    proposals = selector.critic.proposals(np.zeros((1, len(agents), env.actions)))
    inputs = sum(layer.shape[1] for layer in layers) + (env.kind == "vector") * env.shape[0]
    inputs += selector.derived(np.zeros((1, env.shape[0]))).size if selector.derived else 0
    inputs += proposals.size if selector.reads_proposals or not inputs else 0
    try:
        if (weights := selector.critic.encoder_weights) and (encoder := Encoder.of(selector.pool, selector.members)):
            network = NetworkAgent(replace(encoder.convolutions, layers=encoder.layers, weights=weights), device)
            selector, inputs = selector._replace(encoder=(encoder.member, network)), inputs + FEATURES
        selector.critic.choose(torch.zeros(1, inputs, dtype=torch.float64), proposals)
    except RuntimeError:
        raise ValueError("its critic was trained for other members") from None
    return selector


class GateSpec(CriticSpec):
    rule: Literal["gate"] = "gate"
    interval: Count
    labeller: str | None = None
    """The gate does not read its labels. They are logged, and explain the gate in the report."""

    def untrained(self, resources: Resources) -> CriticSelector:
        from llmens.methods.critics.discrete import GateCritic

        space = resources.pool.env.action_space
        assert isinstance(space, MultiDiscreteActions)
        labeller = resources.labeller(self.labeller) if self.labeller else None
        return CriticSelector(resources.pool, self.members, GateCritic(space), False, labeller, self.interval)

    def for_export(self) -> PolicySpec:
        """Drop the labeller, which might need RAM or rendering."""
        return self.model_copy(update={"labeller": None})

    def describe(self, situations: Mapping[int, str]) -> str:
        return (
            f"At every step each of {len(self.actors)} members proposes an action, and a gate that "
            'reads their features picks one, as index.html shows under "Whom the gate trusts, and why".'
        )


class FusedSpec(CriticSpec):
    """Its actors are the members, the best first, and last the critic, to which its own actions are credited."""

    rule: Literal["fused"] = "fused"
    correction: Positive
    """The largest correction of a continuous action, in halves of its range."""
    variables: NetworkInputs | None = omitted(None)
    """Formulas of the state that the critic reads too."""

    def untrained(self, resources: Resources) -> CriticSelector:
        env = resources.pool.env
        derived = self.variables.function(env.shape[0]) if self.variables else None
        return CriticSelector(
            resources.pool, self.members, self._critic(env), True, derived=derived, variables=self.variables
        )

    def _critic(self, env: EnvInfo) -> "Critic":
        from llmens.methods.critics.continuous import ContinuousCritic
        from llmens.methods.critics.discrete import DiscreteCritic

        if isinstance(space := env.action_space, BoxActions):
            return ContinuousCritic(space, self.correction)
        assert isinstance(space, MultiDiscreteActions)
        return DiscreteCritic(space)

    def describe(self, situations: Mapping[int, str]) -> str:
        best, *others = self.members
        whose = f"{len(others) + 1} members" if others else best
        whose += f" and the variables {', '.join(self.variables.names)}" if self.variables else ""
        return f"At every step a learnt critic reads the features of {whose}, and takes the action that it values most."
