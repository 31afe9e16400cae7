"""Settings that refuse unknown keys and wrong types, with errors that name the key and the cure."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic_core import ErrorDetails

from llmens.core.errors import UserError, did_you_mean


class SettingError(ValueError):
    """A validator's error that concerns one key below the model being checked."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if given is None:  # a heading whose every line is commented out
            return {}
        if isinstance(given, dict):
            for key in (key for key in given if key not in cls.model_fields):
                if all(key != (field.serialization_alias or name) for name, field in cls.model_fields.items()):
                    raise SettingError(str(key), f"unknown key. {cure_for_key(str(key), key_paths(cls))}")
        return given


def key_paths(model: type[BaseModel]) -> list[str]:
    """List a model's keys, and then those of its sections as `section.key`."""
    kinds = {name: field.annotation for name, field in model.model_fields.items()}
    sections = {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, BaseModel)}
    return [*kinds, *(f"{name}.{key}" for name, kind in reversed(sections.items()) for key in kind.model_fields)]


def cure_for_key(key: str, paths: Sequence[str]) -> str:
    """Name the key that was meant. Unless it is misspelt, it may lie in a section, or end in the same words."""
    own = [path for path in paths if "." not in path]
    meant = [path for path in paths if path.rpartition(".")[2] == key] or get_close_matches(key, own, n=1, cutoff=0.8)
    if not meant and "budget" in own and key.endswith("steps"):
        meant = ["budget"]
    meant = meant or [path for path in paths if key.endswith("_" + path.rpartition(".")[2])]
    return "Did you mean " + " or ".join(f'"{path}"' for path in meant[:3]) + "?" if meant else did_you_mean(key, own)


class SparseSettings(Settings):
    """Settings whose defaults depend on the environment, so that it matters which keys the user gave."""

    @model_serializer(mode="wrap")
    def _only_what_was_given(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave defaults out of the dump, except for a learner's tag. Read back, they would pass for the user's."""
        return {key: value for key, value in serialise(self).items() if key in {"learner", *self.model_fields_set}}


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def omitted(default: Any) -> Any:
    """Declare a field that stays out of stored files while it has its default, so that they compare as before."""
    return Field(default, exclude_if=lambda value: value == default)


def listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]  # people write steps as 1e5
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]

_Item = TypeVar("_Item")
OneOrMore = Annotated[list[_Item], BeforeValidator(listed), Field(min_length=1)]

_Model = TypeVar("_Model", bound=BaseModel)


def parse(model: type[_Model], given: object, source: str, key: str = "") -> _Model:
    """Validate `given`, which stands under `key` in the file `source`."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise UserError("\n".join(_explain(problem, source, key) for problem in error.errors()[:5])) from None


def _explain(problem: ErrorDetails, source: str, key: str) -> str:
    path = [key, *map(str, problem["loc"])]
    context = problem.get("ctx", {})
    given = repr(problem["input"])[:80]
    if isinstance(cause := context.get("error"), ValueError):
        path.append(cause.key if isinstance(cause, SettingError) else "")
        message = str(cause)
    elif problem["type"] == "literal_error" and (choices := re.findall(r"'([^']*)'", context["expected"])):
        message = f"{given} is not allowed. {did_you_mean(str(problem['input']), choices)}"
    elif problem["type"] == "missing":
        message = "missing. Add it."
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"should hold `key: value` pairs, not {given}."
    else:
        message = f"{problem['msg'].removeprefix('Input ')}, not {given}."
    return ": ".join(filter(None, [source, ".".join(filter(None, path)), message]))


MAX_NAME_BYTES = 150


def _check_name(name: str) -> str:
    # A member may be named after a function, so every letter of a Python identifier is allowed.
    letters = re.sub(r"(?<=.)[.=-]", "", name)
    if not (name and f"_{letters}".isidentifier() and len(name.encode()) <= MAX_NAME_BYTES):
        raise ValueError(f'"{name}" cannot be a name. Use at most {MAX_NAME_BYTES} letters, digits and _ . = - only.')
    return name


Name = Annotated[str, AfterValidator(_check_name)]
