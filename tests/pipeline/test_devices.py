"""Which device a name stands for, on machines that PyTorch is made to report."""

import pytest
import torch

from llmens.core.devices import resolve_device
from llmens.core.errors import UserError


@pytest.fixture
def machine(monkeypatch):
    def having(**counts):
        for kind in ("cuda", "xpu", "mps"):
            monkeypatch.setattr(getattr(torch, kind), "is_available", lambda kind=kind: kind in counts)
            monkeypatch.setattr(getattr(torch, kind), "device_count", lambda kind=kind: counts.get(kind, 0))

    return having


@pytest.mark.parametrize(("counts", "found"), [({}, "cpu"), ({"cuda": 2}, "cuda"), ({"xpu": 1}, "xpu")])
def test_auto_takes_the_gpu(machine, counts, found):
    machine(**counts)
    assert resolve_device("auto") == found


def test_apples_gpu_is_used_only_by_name(machine):
    machine(mps=1)
    assert (resolve_device("auto"), resolve_device("mps")) == ("cpu", "mps")


def test_a_missing_device_is_refused(machine):
    machine(cuda=2)
    assert resolve_device("cuda:1") == "cuda:1"
    for name in ("cuda:2", "mps"):
        with pytest.raises(UserError, match=f'no device "{name}"'):
            resolve_device(name)
