"""Stored replies, one file each, so that no request is paid for twice."""

import logging
import re
from collections.abc import Iterator
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from llmens.core.errors import UserError
from llmens.core.files import digest, file_digest, read_json, write_json
from llmens.envs.state import frame_hash
from llmens.llm.messages import Reply, Request
from llmens.llm.settings import LlmSettings

if TYPE_CHECKING:
    import pyarrow as pa

logger = logging.getLogger(__name__)

BACKEND_VERSIONS = {"local": 1, "openai": 1}
"""Raise one when that back end comes to answer the same request differently."""

_MODEL_DIGITS = 8


def request_key(settings: LlmSettings, request: Request) -> str:
    """Begins with the model's key, so that one model's replies lie in one folder."""
    frame = None if request.frame is None else [frame_hash(request.frame), request.frame.shape]
    scoring = [settings.local_image_size, settings.local_reasons] if request.options else None
    asked = {**vars(request), "frame": frame, "temperature": settings.temperature, "scoring": scoring}
    if settings.reasoning_effort:
        asked["reasoning_effort"] = settings.reasoning_effort
    return _model_key(settings) + digest(asked)


def model_of(key: str) -> str:
    """The part of a request's key that stands for its model and server."""
    return key[:_MODEL_DIGITS]


def load(cache: Path, key: str) -> Reply | None:
    return _read(_path(cache, key))


def store(cache: Path, key: str, reply: Reply) -> None:
    text = reply.model_dump_json()
    write_json(_path(cache, key), "reply", {"reply": text, "checksum": digest(text)})


def forget(cache: Path, key: str) -> None:
    _path(cache, key).unlink(missing_ok=True)


def claim(cache: Path, key: str) -> FileLock:
    """Held during a call, so that a second asker waits for its reply. Keys share 4,096 lock files."""
    return FileLock(cache / "locks" / f"{key[-3:]}.lock")


def stored_replies(cache: Path, settings: LlmSettings | None = None) -> Iterator[Reply]:
    """Those of one model, or all."""
    paths = (cache / "replies").glob(f"{_model_key(settings) if settings else '*'}/*.json")
    return filter(None, map(_read, sorted(paths)))


def stored_keys(cache: Path) -> list[str]:
    return [path.parent.name + path.stem for path in (cache / "replies").glob("*/*.json")]


def refill(cache: Path, calls: "pa.Table") -> None:
    """Put back the replies in an exported `llm_calls` table that the cache lacks."""
    replies = {row["key"]: row["reply"] for row in calls.select(["key", "reply"]).to_pylist() if row["reply"]}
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


def _read(path: Path) -> Reply | None:
    try:
        stored = read_json(path, "reply")
        if digest(stored["reply"]) != stored["checksum"]:
            raise ValueError("wrong checksum")
        return Reply.model_validate_json(stored["reply"])
    except FileNotFoundError:
        return None
    except (UserError, KeyError, ValueError):
        logger.warning("The stored reply %s is damaged. It will be asked again if it is needed.", path)
        return None


def _model_key(settings: LlmSettings) -> str:
    model = settings.model_name
    if settings.backend == "local" and Path(model).is_dir():
        model = _folder_digest(Path(model).resolve())
    return digest([settings.backend, BACKEND_VERSIONS[settings.backend], settings.base_url, model])[:_MODEL_DIGITS]


@once
def _folder_digest(folder: Path) -> str:
    """A model in a folder goes by its content: it may be moved, and it may be trained further."""
    return digest({path.name: file_digest(path) for path in folder.glob("[!.]*") if path.is_file()})
