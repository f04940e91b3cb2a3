"""Connects to the user's Ray cluster, or starts a private one for the length of a run."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kg_dist.cluster.capacity import Machine
from kg_dist.cluster.environment import quiet_settings, variables_set
from kg_dist.config.schema import ClusterOptions
from kg_dist.core.errors import InfrastructureError, UserError

log = logging.getLogger(__name__)

# Ray reads its token once per process, so every private Ray of this process gets the same one.
_TOKEN = secrets.token_hex(32)
# A private Ray has no dashboard to show these, and nobody drains its node. They would take the workers' time.
_NO_MONITORING = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@contextmanager
def private_ray() -> Iterator[None]:
    """A Ray that listens on loopback only, needs a token, and calls nobody."""
    log.info("Starting Ray on this machine.")
    users_home = str(Path.home())
    with tempfile.TemporaryDirectory(prefix="kg-dist-ray-") as home:
        settings = quiet_settings(Path(home)) | _NO_MONITORING
        Path(settings["RAY_AUTH_TOKEN_PATH"]).write_text(_TOKEN)
        with variables_set(settings):
            import ray  # It reads some of the settings as it is imported.

            try:
                ray.init(
                    address="local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _node_ip_address="127.0.0.1",
                    # Ray's object store carries only progress messages.
                    object_store_memory=128 * 2**20,
                    runtime_env={"env_vars": {"HOME": users_home}},
                )
                os.environ["HOME"] = users_home
                yield
            finally:
                ray.shutdown()


@contextmanager
def existing_ray(address: str) -> Iterator[None]:
    """A connection that the caller made stays open."""
    import ray

    if ray.is_initialized():
        yield
        return
    _refuse_if_unreachable(address)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def machines() -> list[Machine]:
    import ray

    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Machine(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def on_node(node_id: str) -> dict[str, Any]:
    """The options of a task or an actor that must run there."""
    return {"label_selector": {"ray.io/node-id": node_id}}


def unplaced(what: str, options: ClusterOptions) -> UserError:
    import ray

    free, total = ray.available_resources(), ray.cluster_resources()
    kinds = ("CPU", "GPU") if options.gpu else ("CPU",)
    state = " and ".join(f"{free.get(kind, 0):g} of {total.get(kind, 0):g} {kind}s" for kind in kinds)
    return InfrastructureError(
        f"Ray did not start {what} within cluster.wait_minutes={options.wait_minutes:g}; the cluster has {state} free. "
        "Add nodes, end other jobs or lower cluster.workers. The same command then resumes."
    )


def _refuse_if_unreachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    fix = "Give cluster.address the head's HOST:PORT (port 6379 by default), or use `ray job submit`."
    if "://" in address:
        raise UserError(f"Cannot train through {address}. {fix}")
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 6379), timeout=10).close()
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at {address} ({error}). {fix}") from None
