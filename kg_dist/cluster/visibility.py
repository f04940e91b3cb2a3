"""Whether the other nodes see the paths that this one does, and can use their GPUs."""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from kg_dist.cluster.capacity import refuse_unusable_gpus
from kg_dist.core.errors import InfrastructureError, UserError
from kg_dist.core.paths import AnyPath, size_of
from kg_dist.store.files import PROOF, write_text

_FIX = "Use a file system that all nodes mount at the same path, or s3:// with keys on every node."


def leave_proof(folder: AnyPath) -> AnyPath:
    """A file for the other nodes to look for. A folder of that name may exist on each one's own disk."""
    write_text(proof := folder / f"{PROOF}{secrets.token_hex(4)}", "")
    return proof


def require_here(path: AnyPath, size: int | None = None) -> None:
    """size: of the file where the command was given. Another file under the same name does not count."""
    try:
        if path.exists() and (size is None or size == size_of(path)):
            return
        cause = ""
    except (UserError, OSError) as error:
        cause = f" ({error})"
    from ray.util import get_node_ip_address

    # kg-dist's own hidden entries would mean nothing to the user.
    while path.name.startswith((PROOF, ".scratch")) or ".partial-" in path.name:
        path = path.parent
    raise InfrastructureError(f"The node {get_node_ip_address()} cannot see {path}{cause}. {_FIX}")


def require_everywhere(paths: Sequence[AnyPath]) -> None:
    """Asks each other node that has CPUs."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    if others := [node for node in _nodes_with("CPU") if node != here]:
        sizes = {path: size_of(path) if path.is_file() else None for path in paths}
        _ask(others, partial(_look, sizes), 120)


def require_usable_gpus() -> None:
    """Asks each node that has GPUs, and does not wait long for those that other jobs hold."""
    _ask(_nodes_with("GPU"), _try_gpus, 30, gpus=0.001)


def _nodes_with(resource: str) -> list[str]:
    import ray

    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]


def _ask(nodes: Sequence[str], check: Callable[[], None], seconds: float, gpus: float = 0) -> None:
    import ray

    from kg_dist.cluster.session import on_node

    task = ray.remote(num_cpus=0, num_gpus=gpus, max_retries=0)(_refusal_of)
    answers = [task.options(**on_node(node)).remote(check) for node in nodes]
    given, late = ray.wait(answers, num_returns=len(answers), timeout=seconds)
    for answer in late:  # A node that dies meanwhile is no reason to refuse.
        ray.cancel(answer)
    for refusal in filter(None, map(_unless_lost, given)):
        raise refusal


def _refusal_of(check: Callable[[], None]) -> UserError | None:
    try:
        check()
    except UserError as error:
        return error
    return None


def _look(sizes: dict[AnyPath, int | None]) -> None:
    for path, size in sizes.items():
        require_here(path, size)


def _try_gpus() -> None:
    from ray.util import get_node_ip_address

    refuse_unusable_gpus(f"the node {get_node_ip_address()}")


def _unless_lost(answer: Any) -> UserError | None:
    import ray

    try:
        return ray.get(answer)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        return None
