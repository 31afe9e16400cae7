"""Stored replies, one file each, so that no request is paid for twice."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import cache as once
from pathlib import Path

from filelock import FileLock

from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest, read_json, write_json
from llmens.envs.state import frame_hash
from llmens.llm.messages import Call, Reply, Request
from llmens.llm.settings import LlmSettings

logger = logging.getLogger(__name__)

_KEY_VERSION = 1  # raising it makes users pay for every reply again
_MODEL_DIGITS = 8


def request_key(settings: LlmSettings, request: Request) -> str:
    """Return the request's cache key. It begins with the model's key, so one model's replies lie in one folder."""
    frame = None if request.frame is None else [frame_hash(request.frame), request.frame.shape]
    scoring = [settings.local_image_size, settings.local_reasons] if request.options else None
    asked = {**vars(request), "frame": frame, "temperature": settings.temperature, "scoring": scoring}
    if settings.reasoning_effort:
        asked["reasoning_effort"] = settings.reasoning_effort
    return _model_key(settings) + digest(asked)


def model_of(key: str) -> str:
    """Return the part of a request's key that stands for its model and server."""
    return key[:_MODEL_DIGITS]


def load(cache: Path, key: str) -> Reply | None:
    """Return the stored reply, or None if it is missing or damaged."""
    try:
        stored = read_json(path := _path(cache, key), "reply")
        if digest(stored["reply"]) != stored["checksum"]:
            raise ValueError("wrong checksum")
        return Reply.model_validate_json(stored["reply"])
    except FileNotFoundError:
        return None
    except (UserError, KeyError, ValueError):
        logger.warning("The stored reply %s is damaged. It will be asked again if it is needed.", path)
        return None


def store(cache: Path, key: str, reply: Reply) -> None:
    text = reply.model_dump_json()
    write_json(_path(cache, key), "reply", {"reply": text, "checksum": digest(text)})


def forget(cache: Path, key: str) -> None:
    _path(cache, key).unlink(missing_ok=True)


def claim(cache: Path, key: str) -> FileLock:
    """Return the lock to hold during a call, so that a second caller waits for its reply. Keys share 4,096 locks."""
    return FileLock(cache / "locks" / f"{key[-3:]}.lock")


def stored_replies(cache: Path, settings: LlmSettings) -> Iterator[Reply]:
    """Yield the stored replies of the model in `settings`."""
    return filter(None, (load(cache, key) for key in stored_keys(cache, _model_key(settings))))


def stored_keys(cache: Path, model: str = "*") -> list[str]:
    return sorted(path.parent.name + path.stem for path in (cache / "replies").glob(f"{model}/*.json"))


def refill(cache: Path, calls: Iterable[Call]) -> None:
    """Put back the replies in an exported `llm_calls` table that the cache lacks."""
    replies = {call["key"]: call["reply"] for call in calls if call["reply"]}
    for key, text in replies.items():
        try:
            if not re.fullmatch(r"[0-9a-f]{40}", key or ""):
                raise ValueError("not a key")
            if load(cache, key) is None:
                store(cache, key, Reply.model_validate_json(text))
        except ValueError:
            logger.warning("An exported LLM call is damaged. It will be asked again if it is needed.")


def _path(cache: Path, key: str) -> Path:
    return cache / "replies" / model_of(key) / f"{key[_MODEL_DIGITS:]}.json"


def _model_key(settings: LlmSettings) -> str:
    model = settings.model_name
    if settings.backend == "local" and Path(model).is_dir():
        model = _folder_digest(Path(model).resolve())
    return digest([settings.backend, _KEY_VERSION, settings.base_url, model])[:_MODEL_DIGITS]


@once
def _folder_digest(folder: Path) -> str:
    """Identify a model in a folder by its content, since it may be moved or trained further."""
    return digest({path.name: file_digest(path) for path in folder.glob("[!.]*") if path.is_file()})
