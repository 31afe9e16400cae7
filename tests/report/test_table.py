import csv
import html

import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from llmens.report.comparison import with_method_columns
from llmens.report.table import as_frame, as_latex, as_markdown, blocks
from llmens.report.text import latex, markdown, one_line, write_csv
from tests.report.synthetic import MARKUP

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def results(means, study="s", **episodes):
    rows = [(study, method, episodes.get(method, 10), mean, 2.0) for method, mean in means.items()]
    table = with_method_columns(pd.DataFrame(rows, columns=["study", "method", "n", "mean", "std"]))
    return table.assign(gain=table["mean"] - means.get("best_single", 0), keeps_limits=None)


SMALL = results(
    {"random": -20, "best_single": 150, "llm_ens": 160, "vote": 200, "selected": 200, "lookahead": 900}, llm_ens=2
)


def test_the_best_is_bold_the_second_underlined_and_a_reference_neither():
    page = RENDERER.render(as_markdown(SMALL))
    assert page.count("<strong>") == page.count("<strong>200.0 (2.0)</strong>") == 2
    assert page.count("<ins>") == page.count("<ins>160.0 (2.0) n=2</ins>") == 1
    assert page.index("selected") < page.index("<em>References") < page.index(">900.0 (2.0)</td>")


def test_the_latex_table_has_the_same_marks():
    lines = as_latex(SMALL).splitlines()
    assert r"random & $-$20.0 (2.0) \\" in lines
    assert r"llm\_ens & \underline{160.0 (2.0) n=2} \\" in lines
    assert r"selected & \textbf{200.0 (2.0)} \\" in lines
    assert r"lookahead & 900.0 (2.0) \\" in lines


def test_a_large_pool_shows_its_best_agents_and_keeps_all_in_the_csv():
    table = results({f"agent:{index}": index for index in range(200)})
    assert list(blocks(table)[0].groups["Alone"]) == [f"agent:{index}" for index in range(192, 200)]
    assert as_frame(table)["s mean"].tolist() == list(range(200))


def test_thirteen_studies_are_laid_out_four_at_a_time():
    table = pd.concat([results({"random": 1}, f"game{index}") for index in range(13)], ignore_index=True)
    assert [len(block.studies) for block in blocks(table)] == [4, 4, 4, 1]


@given(st.text("\\`*_[]()<>|&~$#!-+.:/= \nab1;", min_size=1).filter(str.strip))
@example(MARKUP)
@example("[link](x) ![image](y) &amp; __bold__")
def test_a_name_stays_text_in_a_markdown_table(name):
    page = RENDERER.render(f"| head |\n|---|\n| {markdown(name)} |")
    assert f"<td>{html.escape(one_line(name))}</td>" in page


def test_a_name_stays_text_in_latex():
    assert latex("[\\input{x}] 5% a_b\n$&#") == r"{[}\textbackslash{}input\{x\}{]} 5\% a\_b \$\&\#"


def test_formulas_are_defused_in_csv_and_negative_numbers_are_not(tmp_path):
    write_csv(tmp_path / "a.csv", pd.DataFrame({"=head": ["=1+1", "\t@x", "-a", 'b,"c"'], "score": [-1.5, 2, 3, 4]}))
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))
    assert rows == [["'=head", "score"], ["'=1+1", "-1.5"], ["'@x", "2.0"], ["'-a", "3.0"], ['b,"c"', "4.0"]]
