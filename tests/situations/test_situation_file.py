import pytest

from llmens.core.errors import UserError
from llmens.rules.situation import Situation
from llmens.situations.situation_file import read_situations, situations_hash

EXPECTED = [Situation(name="calm", description="All is well."), Situation(name="no", description="Act now.")]


def read(tmp_path, text):
    path = tmp_path / "situations.yaml"
    path.write_bytes(text.encode())
    return read_situations(path)


@pytest.mark.parametrize(
    "text",
    [
        "calm: All is well.\nno: Act now.\n",
        "\ufeff# mine\r\n\r\ncalm:   All is well.  \r\n\r\nno: Act now.",
        "- calm: All is well.\n- no: Act\xa0now.\n-\n",
        "- {name: calm, description: All is well.}\n- {Description: Act now., NAME: no}\n",
        "Situations:\n  calm: >\n    All is\n    well.\n  no:\n    description: Act now.\n",
        '{"situations": [\n\t{"name": "calm", "description": "All is well."},\n\t{"no": "Act now."}\n]}',
    ],
)
def test_every_way_of_typing_reads_the_same(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


def test_names_alone_will_do(tmp_path):
    assert read(tmp_path, "- calm\n- 2\n") == [Situation(name="calm"), Situation(name="2")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "one entry a line"),
        ("calm:well\nbusy:not", "space after the colon"),
        ("calm: Well.", "from 2 to 26 situations, not 1"),
        ("".join(f"s{number}:\n" for number in range(27)), "not 27"),
        ("Ball near: One.\nball  NEAR: Two.", "same name"),
        ("calm: All is well.\nbusy: all is  well.", "same description"),
        ("- {name: calm, descripton: Well.}\n- busy", 'Did you mean "description"'),
        ("- {description: Well., x: 1}\n- busy", "situation 1"),
        ("calm: [a, b]\nbusy: Not.", "situation 1.description"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"situations.yaml.*{cause}"):
        read(tmp_path, text)


def test_the_hash_follows_words_and_order_but_not_wrapping():
    rewrapped = [Situation(name="calm", description="All is\n  well."), EXPECTED[1]]
    reworded = [Situation(name="calm", description="All is not well."), EXPECTED[1]]
    assert situations_hash(rewrapped) == situations_hash(EXPECTED)
    assert len({situations_hash(each) for each in (EXPECTED, EXPECTED[::-1], reworded)}) == 3
