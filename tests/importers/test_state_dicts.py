"""Files of `torch.save`, against the tensors that were saved."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from llmens.core.errors import UserError
from llmens.importers.state_dicts import read_tensors

PATH = Path("agent.pt")


def saved(content, zipped=True):
    torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return file.getvalue()


@pytest.mark.parametrize("zipped", [True, False])
def test_every_type_and_layout_is_read_as_saved(zipped):
    grid = torch.arange(24.0).reshape(4, 6) / 7 - 1
    types = (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int8, torch.bool)
    state = {str(dtype): (9 * grid).to(dtype) for dtype in types}
    state |= {"part": grid[1:, 2::2], "turned": grid.T, "repeated": grid[0].expand(3, 6), "scalar": grid[2, 3]}
    state |= {"parameter": torch.nn.Parameter(grid), "empty": torch.ones(0, 2)}
    read = read_tensors(PATH, saved((state, {"critic": torch.ones(3, dtype=torch.float64)}), zipped))
    assert list(read) == list(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(read[name], tensor.detach().float().numpy(), strict=True)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (torch.nn.Linear(1, 1), "pickled code"),
        ({"weight": torch.eye(2).to_sparse()}, "pickled code"),
        ({"model": torch.nn.Linear(1, 1).state_dict(), "step": 3}, "something other than"),
        ([torch.ones(2)], "something other than"),
    ],
)
def test_anything_but_a_state_dict_is_refused(content, cause, zipped):
    with pytest.raises(UserError, match=cause):
        read_tensors(PATH, saved(content, zipped))


@pytest.mark.parametrize("kept", [0, 396])
def test_a_tensor_that_reaches_outside_its_storage_is_refused(kept):
    state, changed = {"weight": torch.ones(100)}, io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved(state))) as whole, zipfile.ZipFile(changed, "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, whole.read(name)[: kept if name.endswith("data/0") else None])
    for content in (changed.getvalue(), saved(state, zipped=False)[: kept - 400]):
        with pytest.raises(UserError, match="cut off or damaged"):
            read_tensors(PATH, content)
