"""The tensors in a file of `torch.save`, read without PyTorch.

Before PyTorch 2.10, a crafted file can corrupt the memory of `torch.load` even with `weights_only` (CVE-2026-24747).
"""

import io
import pickletools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from llmens.agents.inert import Inert, as_dict, unpickle
from llmens.core.errors import UserError
from llmens.core.files import Arrays
from llmens.importers import foreign_files
from llmens.importers.foreign_files import ZIP_SIGNATURE, check_size, cut_off, open_zip, unsupported

_FLOATS = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "<u2"}
_INTEGERS = {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_DTYPES = {f"torch.{name}Storage": np.dtype(code) for name, code in (_FLOATS | _INTEGERS).items()}
_CODE = "its weights hold pickled code or objects, which are never run"
_OTHER = "it holds something other than one network's weights"


def read_tensors(path: Path, content: bytes) -> Arrays:
    """Read a state dict as float32, or the first of a tuple of them, where CleanRL puts its actor."""
    try:
        state, storages = _read_zip(path, content) if content.startswith(ZIP_SIGNATURE) else _read_legacy(content)
        state = state[0] if isinstance(state, tuple) and state else state
        if isinstance(state, Inert) and state.name != "collections.OrderedDict":
            raise unsupported(path, _CODE)
        if not isinstance(state, dict | Inert):
            raise unsupported(path, _OTHER)
        views = {str(name): _view(path, tensor, storages) for name, tensor in as_dict(state).items()}
    except UserError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise cut_off(path, "its weights cannot be read") from error
    check_size(path, sum(4 * view.size for view in views.values()), foreign_files.MAX_UNPACKED_BYTES)
    return {name: _as_float32(view) for name, view in views.items()}


def _read_zip(path: Path, content: bytes) -> tuple[Any, dict[str, bytes]]:
    """Return the pickled object, and the bytes of each storage by its key."""
    with open_zip(path, io.BytesIO(content)) as archive:
        if archive.infolist()[0].header_offset:
            raise cut_off(path, "only a zip inside it is whole")
        entries = {one.filename.partition("/")[2]: archive.open(one).read(one.file_size) for one in archive.infolist()}
    if entries.get("byteorder") == b"big":
        raise unsupported(path, "it was saved on a big-endian machine")
    return unpickle(entries["data.pkl"]), {name.removeprefix("data/"): data for name, data in entries.items()}


def _read_legacy(content: bytes) -> tuple[Any, dict[str, bytes]]:
    """Before PyTorch 1.6, a file was three pickles of headers, the object, the storages' keys, and the storages."""
    stream, ends, item_sizes = io.BytesIO(content), [], {}
    for _ in range(5):
        ends.append(1 + max(place or 0 for _, _, place in pickletools.genops(stream)))

    def note(reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":
            return reference[1]
        item_sizes[reference[2]] = _DTYPES[reference[1].name].itemsize
        return Inert(reference)

    state, keys = unpickle(content[ends[2] : ends[3]], note), unpickle(content[ends[3] : ends[4]])
    return state, {key: stream.read(int.from_bytes(stream.read(8), "little") * item_sizes[key]) for key in keys}


def _view(path: Path, tensor: Any, storages: dict[str, bytes]) -> NDArray[Any]:
    if not isinstance(tensor, Inert) or tensor.name == "collections.OrderedDict":
        raise unsupported(path, _OTHER)
    if tensor.name == "torch._utils._rebuild_parameter":
        tensor = tensor.arguments[0]
    if tensor.name != "torch._utils._rebuild_tensor_v2":
        raise unsupported(path, _CODE)
    storage, offset, shape, strides = tensor.arguments[:4]
    _, kind, key, *_ = storage.arguments[0]
    values = np.frombuffer(storages[key], _DTYPES[kind.name])
    last = offset + sum((int(side) - 1) * int(stride) for side, stride in zip(shape, strides, strict=True))
    if min(offset, 0, *shape, *strides) < 0 or (last >= len(values) and 0 not in shape):
        raise ValueError("a tensor reaches outside its storage")
    return as_strided(values[offset:], shape, [stride * values.itemsize for stride in strides], writeable=False)


def _as_float32(view: NDArray[Any]) -> NDArray[np.float32]:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    values = (view.astype(np.uint32) << 16).view(np.float32) if view.dtype == np.uint16 else view
    return np.array(values, np.float32, order="C")
