"""Resolving the setting `runtime.device` to a device that this machine has."""

from llmens.core.errors import UserError


def resolve_device(name: str) -> str:
    if name == "cpu":
        return name
    import torch

    found = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return found.type if found else "cpu"
    wanted = torch.device(name)
    if not found or found.type != wanted.type or (wanted.index or 0) >= torch.accelerator.device_count():
        raise UserError(f'params.yaml: runtime.device: this machine has no device "{name}". Use "auto" or "cpu".')
    return name
