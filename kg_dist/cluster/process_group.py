"""How Ray Train's workers find each other: at their nodes' Ray addresses, and on no other interface.

Ray's own set-up lets torch listen on all interfaces, and gloo on that of the host's name, which Debian and Ubuntu
resolve to 127.0.1.1.
"""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.torch import TorchConfig

_JOINING_TIMEOUT = timedelta(minutes=2)
_stores: list[Any] = []
"""Rank zero's, kept open for as long as its process lives."""


@dataclass
class NodeAddressConfig(TorchConfig):
    on_end: Callable[[], object] = lambda: None
    """Called whenever Ray takes the workers down, whatever the cause."""

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: NodeAddressConfig) -> None:
        size = len(worker_group)
        meeting = worker_group.execute_single(0, _open_store)
        arguments = (*meeting, size, backend_config.backend, timedelta(seconds=backend_config.timeout_s))
        ray.get([worker_group.execute_single_async(rank, _join, rank, *arguments) for rank in range(size)])

    def on_shutdown(self, worker_group: Any, backend_config: NodeAddressConfig) -> None:
        backend_config.on_end()
        super().on_shutdown(worker_group, backend_config)


def interface_settings(address: str) -> dict[str, str]:
    """Names the interface of that address for gloo. NCCL needs no help: it avoids loopback by itself."""
    names = [name for name, own in psutil.net_if_addrs().items() if any(each.address == address for each in own)]
    return {"GLOO_SOCKET_IFNAME": names[0]} if names else {}


def _own_address() -> str:
    """Ray may know a node by a name."""
    return str(socket.getaddrinfo(ray.util.get_node_ip_address(), None, type=socket.SOCK_STREAM)[0][4][0])


def _open_store() -> tuple[str, int]:
    address = _own_address()
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    _stores.append(
        dist.TCPStore(address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    )
    return address, port


def _join(rank: int, address: str, port: int, size: int, backend: str, timeout: timedelta) -> None:
    for name, value in (interface_settings(_own_address()) | {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}).items():
        os.environ.setdefault(name, value)
    store = dist.TCPStore(address, port, timeout=_JOINING_TIMEOUT)
    # The entity rows travel between the hosts' memories, also where the weights travel between GPUs.
    backend = "cpu:gloo,cuda:nccl" if backend == "nccl" else backend
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
