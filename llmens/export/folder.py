"""The folder of an exported ensemble: its manifest, and writing it without harm to any other file."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from llmens.agents.agent import Kind
from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, files_below, is_untouched, list_contents, read_contents, read_json, write_json
from llmens.core.objective import RETURN, Measures, Objective
from llmens.core.settings import Name, Settings, omitted, parse
from llmens.core.statistics import mean_interval
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.policies.spec import AnySpec
from llmens.rules.situation import Situation

MANIFEST = "ensemble.json"
LABELLER = "labeller.safetensors"
ONNX_FILE = "policy.onnx"
README_MARK = "llmens wrote this file, and the next export into this folder replaces it."
_READMES = ("README.md", "README.llmens.md")  # the second is used where the user has a README of their own
_SCRATCH = ".partial"


class ExportedMember(Settings):
    name: Name
    function: str | None = None
    """The `module:name` of a function or a live model, for the reader's information only. It is never imported."""
    kind: Kind = "values"


class Score(Settings):
    """A mean test score, with its 95% interval where there are enough episodes for one."""

    mean: float
    low: float | None
    high: float | None
    episodes: int

    @classmethod
    def of(cls, scores: Sequence[float], seed: int) -> Self:
        mean, *ends = mean_interval(np.array(scores), np.random.default_rng(seed))
        low, high = ends if all(map(math.isfinite, ends)) else (None, None)
        return cls(mean=mean, low=low, high=high, episodes=len(scores))


class Origin(Settings):
    """The study that a policy came from, for its README."""

    seed: int
    score: Score | None
    """It is None for a method that was not tested."""
    best_single: Score | None
    scores: list[float] = []
    """The score of each test episode, against which an ONNX file is checked."""
    first_seed: int = 0
    """The index of the first test episode's seed."""
    objective: Objective = omitted(RETURN)
    """What it was chosen by. The scores are returns all the same."""
    measures: list[Measures] = omitted([])
    best_measures: list[Measures] = omitted([])
    """Those of each of its test episodes, and of the best single agent's. They are empty if only the return counts."""
    has_test_env: bool = omitted(False)
    """Whether the test played another environment. The scores are then those of its seeds on the study's own."""
    sources: dict[str, str]
    """The file, the function or the training of each agent that the policy was made from."""


class Manifest(Settings):
    method: str
    recipe: AnySpec
    members: list[ExportedMember]
    member_temperatures: dict[str, float]
    env: EnvConfig | None
    env_info: EnvInfo
    max_steps: int | None
    """The cap on the test episodes. It is None for an ensemble that was built by hand, and so may `env` be."""
    description: str = ""
    situations: list[Situation] = []
    """The description and the situations are kept only where an LLM labels in play."""
    origin: Origin | None = omitted(None)

    def save(self, folder: Path) -> None:
        write_json(folder / MANIFEST, "ensemble", self.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return parse(cls, read_json(folder / MANIFEST, "ensemble"), str(folder / MANIFEST))

    @property
    def files(self) -> list[str]:
        """The paths, within the export, of the files that this manifest refers to."""
        names = [member_file(member.name) for member in self.members if member.function is None]
        if self.recipe.labeller_name and not self.recipe.calls_llm:
            names.append(LABELLER)
        return names + [self.weights_file] * bool(self.recipe.weights_name)

    @property
    def weights_file(self) -> str:
        return f"{self.recipe.rule}.safetensors"


def member_file(name: str) -> str:
    return f"agents/{name}.safetensors"


Writers = Mapping[str, Callable[[Path], object]]
"""For each file of an export, a function that writes it to the given path."""


def write_folder(folder: Path, main: str, writers: Writers, readme: str, **details: object) -> None:
    """Write an export whose format is told by the file `main`. `details` go into the list of contents.

    An earlier export is replaced, and the user's files beside it stay.
    """
    earlier = earlier_export(folder, main)
    free = [name for name in _READMES if not (folder / name).exists() or folder / name in earlier]
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        staging_dir = Path(scratch)
        for name, write in writers.items():
            write(staging_dir / name)
        (staging_dir / (free or _READMES)[0]).write_text(readme, encoding="utf-8")
        list_contents(staging_dir, **details)
        _replace(folder, earlier, staging_dir)


def earlier_export(folder: Path, main: str = MANIFEST) -> list[Path]:
    """Return the files of the export in `folder`. Refuse a folder that holds something else, or an edited export."""
    if not (folder / main).exists() and any((folder / one).exists() for one in (MANIFEST, ONNX_FILE)):
        raise UserError(f"{folder} holds an export of another format, which is left as it is. Name another folder.")
    if (listed := read_contents(folder)) and main in listed:
        for name in listed:
            if (folder / name).exists() and not is_untouched(folder, name, listed):
                raise UserError(
                    f"{folder / name} has changed since it was exported, and is left as it is. "
                    "Move it away, or name a new folder."
                )
        return [folder / name for name in (*listed, CONTENTS)]
    if main == MANIFEST and (folder / main).exists():  # the list of contents was not copied, or release 0.1 wrote none
        ours = [name for name in _READMES if (folder / name).is_file() and _is_our_readme(folder / name)]
        return [folder / name for name in (MANIFEST, *Manifest.load(folder).files, *ours)]
    if folder.is_file() or set(folder.glob("*")) - set(folder.glob(f"{_SCRATCH}*")):
        raise UserError(f"{folder} exists and is not an exported ensemble. Name a new or empty folder.")
    return []


def _is_our_readme(path: Path) -> bool:
    return path.read_bytes().rstrip().endswith(README_MARK.encode())


def _replace(folder: Path, earlier: list[Path], staging_dir: Path) -> None:
    """The old manifest is removed first and the new one arrives last, so a mix of two exports never loads."""
    names = sorted(files_below(staging_dir), key=lambda name: (name != CONTENTS, name == MANIFEST))
    for name in names:
        if (folder / name).exists() and folder / name not in earlier:
            raise UserError(
                f"{folder / name} is no part of the earlier export, and the new one needs its name. "
                "Move it away, or name a new folder."
            )
    for path in sorted(earlier, key=lambda path: path.name != MANIFEST):
        if path.name != CONTENTS:
            path.unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (staging_dir / name).replace(folder / name)
