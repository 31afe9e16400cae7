"""The gate: at every step each member proposes an action, and a critic on their features says whose is best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmens.agents.agent import FunctionMember
from llmens.agents.pool import Features, MemberOutputs, Pool
from llmens.core.files import digest
from llmens.core.progress import Progress
from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Count, Name, Settings
from llmens.methods.jobs import JobContext, PoolJob
from llmens.methods.method import FitContext, FitResult, Method
from llmens.methods.names import parse_name
from llmens.policies.combiners import Array, greedy
from llmens.policies.episode import Episode
from llmens.policies.policy import Actor, Policy
from llmens.policies.rollout import rollout, within_budget
from llmens.policies.selectors import Decision, Selector, State, due_rows, label_rows
from llmens.policies.spec import PolicySpec, Resources
from llmens.situations.labeller import Labeller


def proposal_values(proposals: Array, values: Array) -> Array:
    """What each member's proposal is worth: [batch, members, actions] and [batch, actions] -> [batch, members].

    A proposal is a distribution, spread evenly over tied actions.
    """
    return np.asarray((proposals * values[:, None]).sum(axis=-1))


class Trust(Settings):
    """In one situation. Both lists go by member, the best one first."""

    situation: str
    steps: int
    shares: list[float]
    """Of the steps, those in which the member acts."""
    advantages: list[float]
    """In those steps, how much more the gate expects of its action than of the best member's."""


class GateAccount(Settings):
    members: list[str]
    labeller: str | None
    reward_unit: float
    """The points of a typical reward, in which advantages are counted."""
    situations: list[Trust]


def trust_by_situation(proposal_values: Array, situations: NDArray[np.int64], names: Sequence[str]) -> list[Trust]:
    """`worth` is [steps, members], and `situations` has an index into `names` for each step."""
    acting, advantage = proposal_values.argmax(axis=1), proposal_values.max(axis=1) - proposal_values[:, 0]
    table = []
    for situation in np.unique(situations):
        here = situations == situation
        counts = np.bincount(acting[here], minlength=proposal_values.shape[1])
        totals = np.bincount(acting[here], advantage[here], minlength=proposal_values.shape[1])
        table.append(
            Trust(
                situation=names[situation],
                steps=int(counts.sum()),
                shares=(counts / counts.sum()).tolist(),
                advantages=(totals / np.maximum(counts, 1)).tolist(),
            )
        )
    return table


_CONSULTED_MEMBERS = 6  # each of them runs at every step
_EXPLAINING_LABELLERS = ("student", "rules", "cluster")


class Consultation(NamedTuple):
    """Runs the gate's members on a batch, and every K steps takes the labels that explain its choices."""

    pool: Pool
    members: list[str]
    labeller: Labeller | None
    interval: int

    def outputs(self, batch: Sequence[Episode]) -> MemberOutputs:
        return self.pool.forward(self.members, batch)

    def decisions(
        self,
        batch: Sequence[Episode],
        states: Sequence[State],
        outputs: MemberOutputs,
        members: Sequence[int],
        extras: Sequence[Any] = (),
    ) -> dict[int, Decision[State]]:
        """Let the given member act in each row."""
        labels = label_rows(self.labeller, batch, due_rows(batch, self.interval)) if self.labeller else {}
        return {
            row: Decision(member, states[row], labels.get(row), outputs.preferences[row, member], extra)
            for row, (member, extra) in enumerate(zip_longest(members, extras))
        }


class GateSelector(NamedTuple):
    """Of members that propose the same action, the better one is said to act."""

    consultation: Consultation
    values: Callable[[Sequence[Features]], Array]

    def initial_state(self, rng: np.random.Generator) -> None:
        return None

    def select(self, batch: Sequence[Episode], states: Sequence[None]) -> dict[int, Decision[None]]:
        outputs = self.consultation.outputs(batch)
        values = proposal_values(greedy(outputs.preferences), self.values(outputs.features))
        return self.consultation.decisions(batch, states, outputs, values.argmax(axis=1).tolist())


class GateSpec(PolicySpec):
    rule: Literal["gate"] = "gate"
    interval: Count
    labeller: str | None = None
    """Its labels are only logged."""
    weights: Name

    def consultation(self, resources: Resources) -> Consultation:
        labeller = resources.labeller(self.labeller) if self.labeller else None
        return Consultation(resources.pool, [actor.name for actor in self.actors], labeller, self.interval)

    def selector(self, resources: Resources) -> GateSelector:
        from llmens.methods.critic import GateNetwork

        network = GateNetwork.load(resources.weights(self.weights))
        network.check_fits(resources.pool, [actor.name for actor in self.actors])
        return GateSelector(self.consultation(resources), network.values)

    def for_export(self) -> PolicySpec:
        """Drop the labeller, which might need RAM or rendering."""
        return self.model_copy(update={"labeller": None})

    def describe(self, situations: Mapping[int, str]) -> str:
        return (
            f"At every step each of {len(self.actors)} members proposes an action, and a gate that "
            'reads their features picks one, as index.html shows under "Whom the gate trusts, and why".'
        )


class LearntGate(Settings):
    gate: GateAccount


class GateJob(PoolJob[LearntGate]):
    method: str
    actors: list[Actor]
    epsilon: float
    interval: int
    labeller: str | None
    weights: str
    budget_steps: int
    episode_steps: float

    result_type = LearntGate

    @property
    def spec(self) -> GateSpec:
        return GateSpec(**self.model_dump(include=set(GateSpec.model_fields)))

    def run(self, context: JobContext) -> LearntGate:
        from llmens.methods.gate_learning import GateLearning

        recorder, played = context.recorder("search", self.method, self.actors, self.labeller), 0

        def play_steps(selector: Selector[Any], steps: int) -> Iterator[Episode]:
            nonlocal played
            policy = Policy(context.resources.pool, self.actors, self.epsilon, selector)
            fresh = (context.episode("search", index) for index in range(played, MAX_EPISODES))
            episodes = within_budget(fresh, steps, self.episode_steps)
            for episode in rollout(policy, context.envs, episodes, context.max_steps):
                played += 1
                yield episode
                episode.extras = []  # the recorder holds the episode until it writes
                recorder.add(episode)
                context.on_progress(Progress(min(learning.steps, self.budget_steps), self.budget_steps, "steps"))

        learning = GateLearning(self.spec, self.spec.consultation(context.resources), play_steps, context.rng())
        network, account = learning.run(self.budget_steps)
        recorder.flush()
        network.save(context.weights_path(self.weights))
        return LearntGate(gate=account)

    @property
    def title(self) -> str:
        return f"search {self.method}"

    @property
    def labeller_name(self) -> str | None:
        return self.labeller


class Gate(Method):
    name, role = "gate", "ensemble"
    description = "At every step, the member whose proposed action a learnt critic values most."
    opt_in = ("gate",)
    shared_costs = ("ranking",)

    def fit(self, context: FitContext) -> FitResult:
        settings, actors = context.settings, context.ranking[:_CONSULTED_MEMBERS]
        if len(actors) < 2:
            return FitResult()
        functions = {member.name for member in settings.members if isinstance(member, FunctionMember)}
        if functions >= {actor.name for actor in actors} and context.env.maker.info.kind != "vector":
            return FitResult(notices=["`gate` is skipped: on images it needs a member that is a network."])
        job = GateJob(
            method=parse_name(self.name).in_subset(context.subset.name),
            actors=actors,
            epsilon=settings.evaluate.epsilon,
            interval=settings.interval,
            labeller=next((name for name in _EXPLAINING_LABELLERS if name in context.profile.audits), None),
            weights=f"r{context.repeat}-gate-{digest(context.subset.name)[:8]}",
            budget_steps=settings.search.learning_steps,
            episode_steps=context.best_stats.episode_steps,
        )
        return FitResult({self.name: job.spec}, [job])

    def controls(self, name: str) -> list[str]:
        return ["trained_longer"]
