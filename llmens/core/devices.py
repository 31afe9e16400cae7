"""Resolving the setting `runtime.device` to a device that this machine has."""

from llmens.core.errors import UserError

_AUTOMATIC = ("cuda", "xpu")  # not `mps`, which is reported to train channels-last convolutions 30 times slower


def resolve_device(name: str) -> str:
    if name == "cpu":
        return name
    if name == "auto":
        return next((kind for kind in _AUTOMATIC if _device_count(kind)), "cpu")
    kind, _, index = name.partition(":")
    if int(index or 0) >= _device_count(kind):
        raise UserError(f'params.yaml: runtime.device: this machine has no device "{name}". Use "auto" or "cpu".')
    return name


def _device_count(kind: str) -> int:
    import torch

    backend = getattr(torch, kind)
    return int(backend.device_count()) if backend.is_available() else 0
