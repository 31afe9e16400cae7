"""What is known of OpenAI's models by their names: which of them reason, and which are shut down."""

import inspect
import re
from functools import cache

from openai.types.shared import chat_model

from llmens.config.llm import DEFAULT_MODELS


def is_reasoning_model(model: str) -> bool:
    """The o-series and GPT-5 onwards think before they answer. A gateway puts `openai/` before the name."""
    return bool(re.match(r"(o\d|gpt-[5-9])\b", model.rpartition("/")[2])) and "chat" not in model


def shutdown_notice(model: str) -> str:
    """Sentences that give the model's shutdown date and the cure, or nothing if no date is announced."""
    date = shutdown_dates().get(model.rpartition("/")[2])
    if date is None:
        return ""
    return (
        f'OpenAI\'s shutdown date for "{model}" is {date}. From then on only its stored replies can be used. '
        f'For new ones, set llm.model to a current model, such as "{DEFAULT_MODELS["openai"]}".'
    )


@cache
def shutdown_dates() -> dict[str, str]:
    """The dates by model. The installed client lists them only in the documentation of its type `ChatModel`."""
    try:
        text = " ".join(inspect.getsource(chat_model).split())
    except OSError:
        return {}
    notices = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: (\d{4}-\d\d-\d\d)', text)
    return {model: date for models, date in notices for model in re.findall(r'"([^"]+)"', models)}
