"""Labelled frames as a folder with a CSV file: the shipped ones, and those that a user fills in.

The folder holds `labels.csv`, `situations.yaml`, and `frames/` or a `frames.zip` of it. The column `check` holds the
format version and a hash of the situations, so that labels are refused once `situations.yaml` changes.
"""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from llmens.core.errors import UserError, did_you_mean
from llmens.core.files import FORMAT_VERSION, DamagedFileError, atomic, check_version, write_text
from llmens.core.typed_files import dump_yaml, open_sheet
from llmens.envs.state import Snapshot, StoredSnapshot, decode_png, encode_png
from llmens.rules.situation import Situation, folded
from llmens.situations.situation_file import read_situations, situations_hash


@dataclass(frozen=True)
class LabelledFrames:
    situations: list[Situation]
    snapshots: list[StoredSnapshot]
    labels: list[int | None]
    episodes: list[str]
    """Each frame's episode. Frames of one episode are alike, so they are held out together."""
    source: str
    """Where the labels came from, in words."""


COLUMNS = ("frame", "situation", "reason", "episode", "check")
MAX_ROWS = 10_000
_MAX_BYTES = 10_000_000
_SWALLOWED_ROW = re.compile(r"\n[^\n]*frame\d+\.png")


class Row(NamedTuple):
    where: str
    """The file and line, for messages."""
    frame: str
    situation: str
    reason: str
    episode: str
    check: str


def read_rows(path: Path) -> list[Row]:
    """Read a sheet's rows in the order of their frames' names, so that sorting the sheet changes nothing."""
    header, separator, lines, start = open_sheet(path, COLUMNS, ["reason"], _MAX_BYTES)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: dict[str, Row] = {}
    line = start + 1
    try:
        for cells in reader:
            where = f"{path}, line {line}"
            line = start + reader.line_num + 1
            if any(_SWALLOWED_ROW.search(cell) for cell in cells):
                raise UserError(f"{where}: a quote is not closed, so the rows below became part of one cell.")
            named = dict(zip(header, (" ".join(cell.split()) for cell in cells), strict=False))
            row = Row(where, *(named.get(column, "") for column in COLUMNS))
            name = row.frame.casefold()
            if name == "frame" or not (row.situation or row.check or name.endswith(".png")):
                continue  # a repeated header, or a note
            if not re.fullmatch(r"frame\d{4,5}\.png", name):
                raise UserError(f'{where}: "{row.frame[:80]}" is not a frame\'s name, such as frame0001.png.')
            if name in rows:
                raise UserError(f"{where}: {name} is listed twice. Keep one of its rows.")
            if not row.episode:
                raise UserError(f'{where}: the "episode" cell is empty. Put it back as it was exported.')
            rows[name] = row._replace(frame=name)
            if len(rows) > MAX_ROWS:
                raise UserError(f"{path}: more than the limit of {MAX_ROWS:,} frames.")
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None
    if not rows:
        raise UserError(f"{path}: it lists no frames. Export a sheet with `llmens frames`.")
    return [rows[name] for name in sorted(rows)]


LABELS = "labels.csv"
_SITUATIONS = "situations.yaml"
_FRAMES = "frames"
_ARCHIVE = "frames.zip"
_MAX_PNG_BYTES = 10_000_000
# Every cell that we write starts with a word, so that no spreadsheet takes it for a formula, number or date.
_EPISODE_PREFIX = "episode "


def export_sheet(
    folder: Path, situations: Sequence[Situation], snapshots: Sequence[Snapshot], episodes: Sequence[str]
) -> Path:
    """Write a new sheet, and return its CSV file. Even a blank sheet is not replaced: its labels may be unsaved."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder, and may hold labels. Choose a new folder.")
    if len(snapshots) > MAX_ROWS:
        raise UserError(f"a sheet holds at most {MAX_ROWS:,} frames, not {len(snapshots):,}. Lower student.frames.")
    check = f"v{FORMAT_VERSION}-{situations_hash(situations)}"
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(COLUMNS)
    for number, (snapshot, episode) in enumerate(zip(snapshots, episodes, strict=True), start=1):
        name = f"frame{number:04}.png"
        with atomic(folder / _FRAMES / name) as scratch:
            scratch.write_bytes(encode_png(snapshot.frame))
        # A spreadsheet that splits at another separator would start a new cell inside the name.
        writer.writerow([name, "", "", _EPISODE_PREFIX + re.sub(r"[,;|\t\r\n]", "_", episode), check])
    write_text(folder / _SITUATIONS, dump_yaml({"situations": [one.model_dump() for one in situations]}))
    write_text(folder / LABELS, table.getvalue())
    return folder / LABELS


def read_sheet(csv_path: Path) -> LabelledFrames:
    rows = read_rows(csv_path)
    situations = read_situations(csv_path.with_name(_SITUATIONS))
    expected = situations_hash(situations)
    for row in rows:
        _check_stamp(csv_path, row, expected)
    return LabelledFrames(
        situations=situations,
        labels=[_situation(row, situations) for row in rows],
        snapshots=_snapshots(csv_path, rows),
        episodes=[row.episode.casefold().removeprefix(_EPISODE_PREFIX) for row in rows],
        source=f"labels given in {csv_path.parent.name}/{csv_path.name}",
    )


def sheet_files(csv_path: Path) -> list[Path]:
    """List every file that `read_sheet` reads."""
    rows = read_rows(csv_path)
    archive = csv_path.with_name(_ARCHIVE)
    frames = [archive] if archive.is_file() else [_frame_path(csv_path, row) for row in rows]
    return [csv_path, csv_path.with_name(_SITUATIONS), *frames]


def _check_stamp(csv_path: Path, row: Row, expected: str) -> None:
    if not (stamp := re.fullmatch(r"v(\d{1,6})-([0-9a-f]{32})", row.check.casefold())):
        raise UserError(
            f'{row.where}: the "check" cell is not as it was exported. Copy it from another row, '
            "and put quotes around any reason that holds the separator."
        )
    check_version(csv_path, int(stamp[1]))
    if stamp[2] != expected:
        raise UserError(
            f"{row.where}: these labels were given for other situations than those now in "
            f"{csv_path.with_name(_SITUATIONS)}. Restore that file, or export and label a new sheet."
        )


def _situation(row: Row, situations: list[Situation]) -> int | None:
    if not row.situation:
        return None
    names = [situation.name for situation in situations]
    # An apostrophe in front is how a spreadsheet is told that a name such as "+x" is text.
    for typed in (row.situation, row.situation.removeprefix("'")):
        for index, name in enumerate(names):
            if folded(typed) == folded(name):
                return index
    raise UserError(
        f'{row.where}: no situation "{row.situation[:100]}". {did_you_mean(row.situation[:100], names)} '
        "Leave the cell empty to skip the frame."
    )


def _frame_path(csv_path: Path, row: Row) -> Path:
    path = csv_path.parent / _FRAMES / row.frame
    if not path.is_file():
        raise UserError(f"{row.where}: {path} is missing. Keep the sheet beside its {_FRAMES} folder.")
    return path


def _snapshots(csv_path: Path, rows: list[Row]) -> list[StoredSnapshot]:
    archive = csv_path.with_name(_ARCHIVE)
    if not archive.is_file():
        return [_snapshot(_frame_path(csv_path, row), row) for row in rows]
    try:
        with zipfile.ZipFile(archive) as opened:
            return [_snapshot(zipfile.Path(opened, f"{_FRAMES}/{row.frame}"), row) for row in rows]
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError) as error:
        raise DamagedFileError(archive, error) from error


def _snapshot(path: Path | zipfile.Path, row: Row) -> StoredSnapshot:
    with path.open("rb") as file:
        png = file.read(_MAX_PNG_BYTES + 1)
    if len(png) > _MAX_PNG_BYTES:
        raise UserError(f"{row.where}: {row.frame} is larger than the limit of {_MAX_PNG_BYTES:,} bytes.")
    try:
        decode_png(png)
    except ValueError:
        raise UserError(f"{row.where}: {row.frame} is not a readable image. Restore it, or delete its row.") from None
    return StoredSnapshot(png)


_FOLDER = Path(__file__).with_name("labelled")


def labelled_envs() -> list[str]:
    return sorted(path.parent.name for path in _FOLDER.glob(f"*/{LABELS}"))


def has_shipped_labels(env_name: str) -> bool:
    return env_name in labelled_envs()


def shipped_labels(env_name: str) -> LabelledFrames:
    if not has_shipped_labels(env_name):
        raise UserError(
            f"llmens ships labelled frames for {', '.join(labelled_envs())}, not for {env_name}. "
            "Set student.teacher to llm, or label a sheet from `llmens frames`."
        )
    sheet = read_sheet(_FOLDER / env_name / LABELS)
    return replace(sheet, source=f"{len(sheet.snapshots)} model-labelled frames of {env_name}, shipped with llmens")
