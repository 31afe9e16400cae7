"""Frames with a CSV file for someone to fill in, and reading that back."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import cv2
from ruamel.yaml import YAML

from llmens.envs.moment import Moment, StoredMoment, decode_png, encode_png
from llmens.errors import UserError, did_you_mean
from llmens.files import FORMAT_VERSION, DamagedFileError, atomic, check_version, write_text
from llmens.situations.labelled_frames import LabelledFrames
from llmens.situations.labeller import Situation
from llmens.situations.sheet_rows import COLUMNS, MAX_ROWS, Row, read_rows
from llmens.situations.situation_file import folded, read_situations, situations_hash

LABELS = "labels.csv"
_SITUATIONS = "situations.yaml"
_FRAMES = "frames"
_ARCHIVE = "frames.zip"
_MAX_PNG_BYTES = 10_000_000
# Every cell that we write starts with a word, so that no spreadsheet takes it for a formula, number or date.
_EPISODE_PREFIX = "episode "


def export_sheet(
    folder: Path, situations: Sequence[Situation], moments: Sequence[Moment], episodes: Sequence[str]
) -> Path:
    """Returns the CSV file. Even a blank sheet is not replaced: its labels may be in a workbook, or not yet saved."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder, and may hold labels. Choose a new folder.")
    if len(moments) > MAX_ROWS:
        raise UserError(f"a sheet holds at most {MAX_ROWS:,} frames, not {len(moments):,}. Lower student.frames.")
    check = f"v{FORMAT_VERSION}-{situations_hash(situations)}"
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(COLUMNS)
    for number, (moment, episode) in enumerate(zip(moments, episodes, strict=True), start=1):
        name = f"frame{number:04}.png"
        with atomic(folder / _FRAMES / name) as scratch:
            scratch.write_bytes(encode_png(moment.frame))
        # A spreadsheet that splits at another separator would start a new cell inside the name.
        writer.writerow([name, "", "", _EPISODE_PREFIX + re.sub(r"[,;|\t\r\n]", "_", episode), check])
    with atomic(folder / _SITUATIONS) as scratch:
        YAML().dump({"situations": [situation.model_dump() for situation in situations]}, scratch)
    write_text(folder / LABELS, table.getvalue())
    return folder / LABELS


def read_sheet(csv_path: Path) -> LabelledFrames:
    """Frames come in the order of their names, so that sorting the sheet changes nothing."""
    rows = _frame_rows(csv_path)
    situations = read_situations(csv_path.with_name(_SITUATIONS))
    expected = situations_hash(situations)
    for row in rows:
        _check_stamp(csv_path, row, expected)
    return LabelledFrames(
        situations=situations,
        labels=[_situation(row, situations) for row in rows],
        moments=[_moment(row, png) for row, png in zip(rows, _pngs(csv_path, rows), strict=True)],
        episodes=[row.episode.casefold().removeprefix(_EPISODE_PREFIX) for row in rows],
        source=f"labels given in {csv_path.parent.name}/{csv_path.name}",
    )


def sheet_files(csv_path: Path) -> list[Path]:
    """Every file that `read_sheet` reads."""
    rows = _frame_rows(csv_path)
    archive = csv_path.with_name(_ARCHIVE)
    frames = [archive] if archive.is_file() else [_frame_path(csv_path, row) for row in rows]
    return [csv_path, csv_path.with_name(_SITUATIONS), *frames]


def _frame_rows(csv_path: Path) -> list[Row]:
    rows: dict[str, Row] = {}
    for row in read_rows(csv_path):
        name = row.frame.casefold()
        if not re.fullmatch(r"frame\d{4,5}\.png", name):
            raise UserError(f'{row.where}: "{row.frame[:80]}" is not a frame\'s name, such as frame0001.png.')
        if name in rows:
            raise UserError(f"{row.where}: {name} is listed twice. Keep one of its rows.")
        if not row.episode:
            raise UserError(f'{row.where}: the "episode" cell is empty. Put it back as it was exported.')
        rows[name] = row._replace(frame=name)
    if not rows:
        raise UserError(f"{csv_path}: it lists no frames. Export a sheet with `llmens frames`.")
    return [rows[name] for name in sorted(rows)]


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


def _pngs(csv_path: Path, rows: list[Row]) -> list[bytes]:
    archive = csv_path.with_name(_ARCHIVE)
    if not archive.is_file():
        return [_limited(_frame_path(csv_path, row), row) for row in rows]
    try:
        with zipfile.ZipFile(archive) as opened:
            return [_limited(zipfile.Path(opened, f"{_FRAMES}/{row.frame}"), row) for row in rows]
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError) as error:
        raise DamagedFileError(archive, error) from error


def _limited(path: Path | zipfile.Path, row: Row) -> bytes:
    with path.open("rb") as file:
        png = file.read(_MAX_PNG_BYTES + 1)
    if len(png) > _MAX_PNG_BYTES:
        raise UserError(f"{row.where}: {row.frame} is larger than the limit of {_MAX_PNG_BYTES:,} bytes.")
    return png


def _moment(row: Row, png: bytes) -> StoredMoment:
    try:
        decode_png(png)
    except (ValueError, cv2.error):
        raise UserError(f"{row.where}: {row.frame} is not a readable image. Restore it, or delete its row.") from None
    return StoredMoment(png)
