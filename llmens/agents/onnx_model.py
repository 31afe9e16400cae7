"""Parsing ONNX models, whose weights may lie in a data file beside them."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

_MAX_DATA_BYTES = 1_000_000_000


def parse_model(content: bytes) -> onnx.ModelProto:
    """Parse a model, and raise `ValueError` if it is none or if running it would read another file."""
    model = _parse(content)
    if _external_tensors(model):
        raise ValueError("its weights lie in another file")
    return model


def load_model(path: Path) -> onnx.ModelProto:
    """Read a model, and take the weights of its data files into it. Raise `ValueError` with the cause and the cure."""
    model, room = _parse(path.read_bytes()), _MAX_DATA_BYTES
    for tensor, place in _external_tensors(model):
        data = _data_file(path, place.get("location", ""))
        if not data.is_file():
            raise ValueError(f"its weights lie in {data.name}, which is missing. Put that file in the same folder")
        offset, size = int(place.get("offset", 0)), data.stat().st_size
        length = int(place.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"{data.name} is cut off, or belongs to another export. Download or export both again")
        if (room := room - length) < 0:
            raise ValueError(f"its weights are larger than the limit of {_MAX_DATA_BYTES:,} bytes")
        with data.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def data_files(path: Path) -> list[Path]:
    """List the data files that a model names. One that `load_model` refuses has none."""
    try:
        places = [place for _, place in _external_tensors(_parse(path.read_bytes()))]
        return sorted({_data_file(path, place.get("location", "")) for place in places})
    except (ValueError, OSError):
        return []


def messages_within(message: Message) -> Iterator[Message]:
    """Yield everything nested in a part of a model: subgraphs, functions, their nodes, attributes and tensors."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield child
                if not isinstance(child, onnx.TensorProto):
                    yield from messages_within(child)


def _parse(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise ValueError("it is cut off, or is no ONNX model. Download or export it again") from error
    if not model.graph.node:
        raise ValueError("it holds no ONNX graph. Export it again")
    return model


def _external_tensors(model: onnx.ModelProto) -> list[tuple[onnx.TensorProto, dict[str, str]]]:
    return [
        (part, {entry.key: entry.value for entry in part.external_data})
        for part in messages_within(model)
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location)
    ]


def _data_file(path: Path, location: str) -> Path:
    """A model may name only a file of its own folder. That may be a link only if the model is one, as in a cache."""
    data = path.parent / location
    if Path(location).parts != (data.name,) or data.name == ".." or (data.is_symlink() and not path.is_symlink()):
        raise ValueError(
            f'its weights lie in "{location}", and only a plain file in its own folder is read. Export it with '
            "external_data=False"
        )
    return data
