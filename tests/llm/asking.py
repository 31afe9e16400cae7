"""Short ways to put questions to a scripted server."""

from types import SimpleNamespace

import numpy as np

from llmens.llm.client import Llm
from llmens.llm.settings import LlmSettings
from llmens.rules.situation import Situation
from llmens.situations.labellers.llm import LlmLabeller
from tests.llm.scripted_server import SITUATIONS

TWO = [Situation(**situation) for situation in SITUATIONS]
DANGER = {"situation": "danger", "reason": "A ghost is near."}


def connect(url, cache, **settings):
    settings = {"model": "gpt-4o-mini", **settings}
    return Llm(LlmSettings(backend="openai", base_url=url, **settings), cache, study="maze", stage="label")


def snapshot(shade, shape=(8, 6, 3)):
    return SimpleNamespace(frame=np.full(shape, shade, np.uint8))


def label(llm, *shades):
    return LlmLabeller(llm, "Maze", "Eat the dots.", TWO).label([snapshot(shade) for shade in shades])


def statuses(llm):
    return [call["status"] for call in llm.calls]
