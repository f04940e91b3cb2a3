"""Whether the other nodes see the paths that this one does."""

import secrets
from collections.abc import Sequence
from typing import Any

from kg_dist.core.errors import Obstacle, UserError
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
    raise Obstacle(f"The node {get_node_ip_address()} cannot see {path}{cause}. {_FIX}")


def require_everywhere(paths: Sequence[AnyPath]) -> None:
    """Asks each other node that has CPUs."""
    import ray

    from kg_dist.cluster.session import on_node

    here = ray.get_runtime_context().get_node_id()
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not (others := [node for node in nodes if node != here]):
        return
    sizes = {path: size_of(path) if path.is_file() else None for path in paths}
    look = ray.remote(num_cpus=0, max_retries=0)(_look)
    for answer in [look.options(**on_node(node)).remote(sizes) for node in others]:
        # A node that dies meanwhile is no reason to refuse.
        if not ray.wait([answer], timeout=120)[0]:
            ray.cancel(answer)
        elif refusal := _unless_lost(answer):
            raise refusal


def _look(sizes: dict[AnyPath, int | None]) -> UserError | None:
    try:
        for path, size in sizes.items():
            require_here(path, size)
    except UserError as error:
        return error
    return None


def _unless_lost(answer: Any) -> UserError | None:
    import ray

    try:
        return ray.get(answer)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError):
        return None
