import csv
import re
import shutil

import pytest

from llmens.core.errors import UserError
from llmens.rules.situation import Situation
from llmens.situations.label_sheet import export_sheet, read_rows, read_sheet, sheet_files
from tests.situations.drawn_frames import SITUATIONS, ball_game

SNAPSHOTS = ball_game(3, seed=0).snapshots


def edit(path, change):
    path.write_text(change(path.read_text("utf-8")), "utf-8", newline="")


@pytest.fixture
def sheet(tmp_path):
    path = export_sheet(tmp_path / "sheet", SITUATIONS, SNAPSHOTS, ["1-2", "1-2", "007"])
    edit(path, lambda text: text.replace("1.png,,", "1.png,ball low,très bas").replace("3.png,", "3.png,no ball"))
    return path


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED = {
    "as exported": str,
    "Excel on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "padded": lambda text: text.replace(" ", "\xa0").replace(",", " , "),
    "title and empty rows": lambda text: "My labels,,,,\n\n" + text.replace("\n", "\n,,,,\n"),
    "columns moved and added": each_line(lambda line: ",".join(["mine", *line.split(",")[::-1], ""])),
    "sorted": lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
    "names retyped": lambda text: text.replace("ball low", "Ball_LOW").replace("no ball", "No  ball"),
    "header retyped": lambda text: text.replace("frame,situation", "Frame,SITUATION"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_filled_in_sheet_reads_the_same_however_it_was_saved(sheet, saved):
    edit(sheet, SAVED[saved])
    found = read_sheet(sheet)
    assert (found.labels, {row.reason for row in read_rows(sheet)}) == ([2, None, 0], {"très bas", ""})
    assert (found.situations, found.episodes) == (SITUATIONS, ["1-2", "1-2", "007"])
    assert [snapshot.png for snapshot in found.snapshots] == [snapshot.png for snapshot in SNAPSHOTS]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ball low", "bal lo", 'line 2: no situation "bal lo". Did you mean "ball low"?'),
        ("ball low", "2", 'line 2: no situation "2"'),
        ("frame0003", "frame0001", "line 4: frame0001.png is listed twice"),
        ("frame0003", "frame0009", "frame0009.png is missing"),
        ("frame0003", "../frame0003", "is not a frame's name"),
        ("frame,situation", "picture,label", "no header found"),
        (",check", "", 'the column "check" is missing'),
        ("reason", "situation", 'two columns are named "situation"'),
        ("episode 007", "", 'line 4: the "episode" cell is empty'),
        ("très bas", "low, left", 'line 2: the "check" cell is not as it was exported'),
        ("très bas", '"low', "line 2: a quote is not closed"),
        (",v1-", ",v2-", "has format 2"),
    ],
)
def test_a_mistake_is_named(sheet, old, new, message):
    edit(sheet, lambda text: text.replace(old, new))
    with pytest.raises(UserError, match=re.escape(message)):
        read_sheet(sheet)


def test_labels_are_refused_once_the_situations_change(sheet):
    edit(sheet.with_name("situations.yaml"), lambda text: text.replace("top half", "top third"))
    with pytest.raises(UserError, match="given for other situations"):
        read_sheet(sheet)


@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_a_damaged_frame_is_named(sheet, content):
    (sheet.parent / "frames" / "frame0002.png").write_bytes(content)
    with pytest.raises(UserError, match=r"line 3: frame0002\.png is not a readable image"):
        read_sheet(sheet)


def test_a_workbook_is_refused_with_the_cure(sheet):
    with pytest.raises(UserError, match="Save it as CSV"):
        read_sheet(sheet.rename(sheet.with_suffix(".xlsx")))


def test_too_many_rows_are_refused(sheet):
    edit(sheet, lambda text: text + "".join(f"frame{number:05}.png,,,1\n" for number in range(10_000)))
    with pytest.raises(UserError, match="limit of 10,000"):
        read_sheet(sheet)


def test_exporting_never_replaces_work(sheet):
    before = sheet.read_bytes()
    with pytest.raises(UserError, match="not an empty folder"):
        export_sheet(sheet.parent, SITUATIONS, SNAPSHOTS, ["a", "b", "c"])
    assert sheet.read_bytes() == before


@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_can_be_taken_for_a_formula_or_a_number(tmp_path, separator):
    path = export_sheet(tmp_path, SITUATIONS, SNAPSHOTS, ["=1+1", "a;=1+1\t@b", "1e5\n-2"])
    cells = [cell for row in csv.reader(path.read_text().splitlines(), delimiter=separator) for cell in row if cell]
    assert all(cell[0].isalpha() for cell in cells)
    assert len(set(read_sheet(path).episodes)) == 3


def test_awkward_names_survive(tmp_path):
    situations = [Situation(name="+1", description="a: b # c"), Situation(name="no"), Situation(name="Über")]
    path = export_sheet(tmp_path, situations, SNAPSHOTS, ["a", "b", "c"])
    edit(path, lambda text: text.replace("1.png,", "1.png,'+1").replace("2.png,", "2.png,über"))
    assert (read_sheet(path).situations, read_sheet(path).labels) == (situations, [0, 2, None])


def test_sheet_files_are_all_that_is_read(sheet):
    assert set(sheet_files(sheet)) == {path for path in sheet.parent.rglob("*") if path.is_file()}


def test_the_frames_may_be_zipped(sheet):
    archive = sheet.with_name("frames.zip")
    shutil.make_archive(sheet.with_name("frames"), "zip", sheet.parent, "frames")
    shutil.rmtree(sheet.with_name("frames"))
    assert sheet_files(sheet) == [sheet, sheet.with_name("situations.yaml"), archive]
    assert [snapshot.png for snapshot in read_sheet(sheet).snapshots] == [snapshot.png for snapshot in SNAPSHOTS]
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(UserError, match=r"frames\.zip"):
        read_sheet(sheet)
