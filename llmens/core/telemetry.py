"""Keeping dependencies from sending usage data. A variable that the user has set is always respected."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def switch_off() -> None:
    """Switch telemetry off in this process and its children. Call it before the dependencies are imported."""
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)


@contextmanager
def switched_off() -> Iterator[None]:
    """Switch telemetry off for the length of a block, and leave the host program's variables as they were."""
    added = _VARIABLES.keys() - os.environ.keys()
    switch_off()
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


@contextmanager
def hub_telemetry_off() -> Iterator[None]:
    """Switch off the Hugging Face hub's telemetry for one download, and leave the host program's setting as it was."""
    from huggingface_hub import constants

    before = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = before or "HF_HUB_DISABLE_TELEMETRY" not in os.environ
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before
