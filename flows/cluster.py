"""Joining a Ray cluster that is already running. llmens never starts one.

The command must run on a node. Every node needs the same packages, and the workspace at the same path on a file system
with working locks. The tasks of a lost node run again elsewhere, and training goes on from its last save.
"""

import importlib.util
import logging
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from llmens.core.errors import UserError
from llmens.core.files import write_text
from llmens.workspace.copies import working_folder
from llmens.workspace.params import RuntimeSettings
from llmens.workspace.paths import Workspace

_CONNECT_SECONDS = 10


def check_cluster(runtime: RuntimeSettings) -> None:
    """Refuse a Ray head that does not answer, which Ray itself would go on trying for minutes."""
    if runtime.engine != "ray":
        return
    if importlib.util.find_spec("prefect_ray") is None:
        raise UserError("runtime.engine is ray, whose extra is not installed. Run: pip install 'prefect-ray>=0.6'.")
    host, _, port = str(runtime.address).rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError:
        raise UserError(
            f"no Ray head answers at {runtime.address}. Start one with `ray start --head`, or mend runtime.address."
        ) from None


@contextmanager
def ray_runner(workspace: Workspace, runtime: RuntimeSettings) -> Iterator[Any]:
    """Join the cluster, check that its nodes can do the work, and yield a task runner that submits to it."""
    check_cluster(runtime)
    import ray
    from prefect_ray import RayTaskRunner

    modules = [workspace.inputs, workspace.root, working_folder(workspace), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(str(one) for one in modules if one), "SDL_VIDEODRIVER": "dummy"}
    try:
        ray.init(runtime.address, runtime_env={"env_vars": variables}, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(f"cannot join the Ray cluster at {runtime.address}: {error}") from None
    try:
        _check_nodes(ray, workspace, runtime)
        with RayTaskRunner(address=runtime.address) as runner:
            yield runner
    finally:
        ray.shutdown()


def _check_nodes(ray: Any, workspace: Workspace, runtime: RuntimeSettings) -> None:
    from prefect.settings import get_current_settings
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if runtime.device.startswith("cuda") and not ray.cluster_resources().get("GPU"):
        raise UserError(f'params.yaml: runtime.device: the cluster has no GPU for "{runtime.device}". Use "auto".')
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    others = {node["NodeManagerAddress"] for node in nodes} - {ray.util.get_node_ip_address()}
    if others and urlsplit(get_current_settings().api.url or "").hostname in (None, "127.0.0.1", "localhost"):
        raise UserError(
            f"the node {min(others)} cannot reach a Prefect server on this machine's loopback. "
            "Set PREFECT_API_URL to one that every node reaches."
        )
    token = workspace.work / f"probe-{uuid.uuid4().hex}"
    write_text(token, "")
    try:
        can_write = ray.remote(num_cpus=0)(lambda path: os.access(path, os.W_OK))
        for node in nodes:
            on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            if not ray.get(can_write.options(scheduling_strategy=on_node).remote(str(token))):
                raise UserError(
                    f"the node {node['NodeManagerAddress']} cannot write to {workspace.root}. "
                    "Put the workspace on a file system that every node mounts at this path."
                )
    finally:
        token.unlink()
