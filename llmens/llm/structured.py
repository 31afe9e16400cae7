"""Replies of a given shape: the schema that asks for one, and finding it in what a model wrote."""

import json
from typing import Any

from pydantic import BaseModel

from llmens.llm.messages import Schema

# OpenAI's strict mode refuses some of these. Our own validation still enforces them.
_LEFT_OUT = {"$defs", "title", "default", "minLength", "maxLength"}
BOUNDS = ("minItems", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


def strict_schema(shape: type[BaseModel]) -> Schema:
    """With no references, every key required and no extra keys: only then does OpenAI enforce it."""
    whole = shape.model_json_schema()

    def tighten(node: Schema) -> Schema:
        if "$ref" in node:
            return tighten(whole["$defs"][node["$ref"].rpartition("/")[2]])
        node = {key: value for key, value in node.items() if key not in _LEFT_OUT}
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "items" in node:
            node["items"] = tighten(node["items"])
        if "properties" in node:
            fields = {name: tighten(field) for name, field in node["properties"].items()}
            node |= {"properties": fields, "required": list(fields), "additionalProperties": False}
        return node

    return tighten(whole)


def without_bounds(schema: Schema) -> Schema:
    """The schema with no limits on numbers or on the lengths of lists, which Claude refuses."""
    schema = {key: value for key, value in schema.items() if key not in BOUNDS}
    if "items" in schema:
        schema["items"] = without_bounds(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: without_bounds(field) for name, field in schema["properties"].items()}
    return schema


def outline(schema: Schema) -> str:
    """The shape as an example, for servers that ignore a schema. Shown the schema itself, a small model copies it."""
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if schema["type"] == "object":
        fields = (f"{json.dumps(name)}: {outline(field)}" for name, field in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    if schema["type"] == "array":
        return f"[{outline(schema['items'])}, ...]"
    return '"..."' if schema["type"] == "string" else f"<{schema['type']}>"


def without_thoughts(text: str) -> str:
    """Open reasoning models think aloud, drafts included, before they answer."""
    return text.rpartition("</think>")[2].strip()


def json_object(text: str) -> dict[str, Any]:
    """The one JSON object in a reply, with or without prose or a code fence around it."""
    text = without_thoughts(text)
    try:
        found: dict[str, Any] = json.loads(text[text.index("{") : text.rindex("}") + 1])
    except (ValueError, RecursionError):
        raise ValueError("the reply is not one JSON object") from None
    return found
