"""The folder of an exported ensemble: its manifest, and writing it without harm to any other file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from llmens.agents.agent import Kind
from llmens.core.errors import UserError
from llmens.core.files import CONTENTS, files_below, is_untouched, list_contents, read_contents, read_json, write_json
from llmens.core.settings import Name, Settings, parse
from llmens.envs.config import EnvConfig, EnvInfo
from llmens.policies.spec import AnySpec
from llmens.situations.labeller import Situation

MANIFEST = "ensemble.json"
LABELLER = "labeller.safetensors"
_SCRATCH = ".partial"


class ExportedMember(Settings):
    name: Name
    function: str | None = None
    """The `module:name` of a function or a live model, for the reader's information only. It is never imported."""
    kind: Kind = "values"


class Manifest(Settings):
    method: str
    recipe: AnySpec
    members: list[ExportedMember]
    member_temperatures: dict[str, float]
    env: EnvConfig | None
    env_info: EnvInfo
    max_steps: int | None
    """This and `env` say how the method was evaluated. They are None for an ensemble that was built by hand."""
    description: str = ""
    situations: list[Situation] = []
    """The description and the situations are kept only where an LLM labels in play."""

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


def write_export(
    folder: Path, manifest: Manifest, writers: Mapping[str, Callable[[Path], object]], **details: object
) -> None:
    """Write the manifest, and each of its files by its writer. `details` go into the list of contents.

    An earlier export is replaced, and the user's files beside it stay.
    """
    earlier = earlier_export(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        staging_dir = Path(scratch)
        (staging_dir / "agents").mkdir()
        for name in manifest.files:
            writers[name](staging_dir / name)
        manifest.save(staging_dir)
        list_contents(staging_dir, **details)
        _replace(folder, earlier, staging_dir)


def earlier_export(folder: Path) -> list[Path]:
    """Return the files of the export in `folder`. Refuse a folder that holds something else, or an edited export."""
    if (listed := read_contents(folder)) and MANIFEST in listed:
        for name in listed:
            if (folder / name).exists() and not is_untouched(folder, name, listed):
                raise UserError(
                    f"{folder / name} has changed since it was exported, and is left as it is. "
                    "Move it away, or name a new folder."
                )
        return [folder / name for name in (*listed, CONTENTS)]
    if (folder / MANIFEST).exists():  # the list of contents was not copied, or release 0.1 wrote none
        return [folder / name for name in (MANIFEST, *Manifest.load(folder).files)]
    if folder.is_file() or set(folder.glob("*")) - set(folder.glob(f"{_SCRATCH}*")):
        raise UserError(f"{folder} exists and is not an exported ensemble. Name a new or empty folder.")
    return []


def _replace(folder: Path, earlier: list[Path], staging_dir: Path) -> None:
    """The manifest goes first and comes last, so that a mix of two exports can never be loaded."""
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
