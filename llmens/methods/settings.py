"""The `search` and `evaluate` sections of `params.yaml`."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field

from llmens.core.seeding import MAX_EPISODES
from llmens.core.settings import Count, OneOrMore, Positive, Settings, Share
from llmens.methods.names import check_method_pattern, settings_name

Episodes = Annotated[Count, Field(le=MAX_EPISODES // 10)]
MethodPattern = Annotated[str, AfterValidator(check_method_pattern)]
_COSTLY_METHODS = ("llm_ens", "llm_ens_online", "search:llm", "lookahead")
_COSTLY_EPISODES = 10
_ONLY_BY_NAME = ("llm_ens_online", "search:llm", "gate", "trained_longer")


class SearchSettings(Settings):
    budget_steps: Count = 300_000
    gate_steps: Count | None = None
    committees: bool = True
    intervals: list[Count] = [4]

    @property
    def learning_steps(self) -> int:
        """Of the gate, and so of `trained_longer`."""
        return self.gate_steps or self.budget_steps


class EvaluateSettings(Settings):
    episodes: Episodes = 100
    episodes_for: dict[MethodPattern, Episodes] = {}
    validate_episodes: Annotated[Episodes, Field(ge=2)] = 40
    max_steps: Count = 27_000
    epsilon: Share = 0.0
    methods: OneOrMore[MethodPattern] = ["*"]
    temperature: OneOrMore[Positive] = [0.5]
    member_temperatures: dict[str, Positive] = {}
    tuned_epsilons: list[Share] = [0.0, 0.05, 0.2]
    allow_llm_at_play: bool = False

    def wants(self, method: str) -> bool:
        if method in _ONLY_BY_NAME:
            return method in self.methods
        return any(fnmatchcase(settings_name(method), pattern) for pattern in self.methods)

    def episodes_setting(self, method: str) -> tuple[str, int]:
        """Return the key that sets a method's test episodes, and its value."""
        for pattern, episodes in self.episodes_for.items():
            if fnmatchcase(settings_name(method), pattern):
                return f"episodes_for.{pattern}", episodes
        return "episodes", self.episodes

    def test_episodes(self, method: str) -> int:
        """Return the test episodes that are asked for. `EpisodeCounts` gives those that are played."""
        key, episodes = self.episodes_setting(method)
        return min(episodes, _COSTLY_EPISODES) if key == "episodes" and method in _COSTLY_METHODS else episodes
