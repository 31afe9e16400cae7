"""Every choice made for one pool before its test episodes were played."""

from pathlib import Path

from llmens.core.files import read_json, write_json
from llmens.core.objective import Measures
from llmens.core.settings import Settings, omitted, parse
from llmens.experience.names import parse_name
from llmens.methods.critics.gate import GateAccount
from llmens.methods.distilled.method import Distillation
from llmens.policies.spec import AnySpec, PolicySpec


class Choices(Settings):
    recipes: dict[str, AnySpec]
    """The spec of each method that plays, `best_single` and `selected` included."""
    validate_means: dict[str, float]
    """The objective of each candidate over the first validation seeds, the highest first."""
    validate_episodes: dict[str, int] = {}
    """The number of those seeds. Where it was not stored, it is one block for every candidate."""
    validate_measures: dict[str, Measures] = omitted({})
    """The mean of each candidate's measures, where there are any besides the return."""
    selected: str
    """The method that `selected` plays."""
    reason: str
    semantic: str | None = None
    """The best method on named situations, which is held against `controls`."""
    controls: list[str] = []
    """The same rule on clusters, and the same table on shuffled labels, where they play."""
    gate: GateAccount | None = None
    distilled: Distillation | None = None
    longer_steps: int = 0
    """The steps that `trained_longer` was given."""
    learnt_steps: int = 0
    """The steps that the selected method learnt from, and so those of its controls."""
    notices: list[str] = []
    subsets: dict[str, "Choices"] = {}
    """The choices for each subset, by its name."""

    def every_spec(self) -> dict[str, PolicySpec]:
        """Return the specs of the pool and of its subsets, by their names in the logs."""
        return self.recipes | {
            parse_name(method).in_subset(name): spec
            for name, choices in self.subsets.items()
            for method, spec in choices.recipes.items()
        }

    def save(self, path: Path) -> None:
        write_json(path, "choices", self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: Path) -> "Choices":
        return parse(cls, read_json(path, "choices"), str(path))
