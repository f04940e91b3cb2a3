"""The workers of one run. A lone worker runs the same code, with collectives that return at once."""

import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from kg_dist.core.errors import UserError, writing_to

Result = TypeVar("Result")
CPU = torch.device("cpu")
# Beyond this, a ring's smaller traffic makes up for its many rounds.
_MOST_BYTES_SENT_WHOLE = 2**22


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    @classmethod
    def from_torch_distributed(cls, device: torch.device = CPU) -> Self:
        return cls(dist.get_rank(), dist.get_world_size(), device)

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Add a tensor on this worker's device up over all workers, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def wait_for_all(self) -> None:
        self.sum(torch.zeros(1, device=self.device)).item()

    def gather(self, value: Any) -> list[Any]:
        """Every worker's small value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def each_or_refusal(self, action: Callable[[], Result]) -> list[Result]:
        """Each worker's result, or on all of them the first one's refusal. The action itself is not collective."""
        try:
            outcomes = self.gather(action())
        except UserError as error:
            outcomes = self.gather(error)
        for outcome in outcomes:
            if isinstance(outcome, UserError):
                raise outcome
        return outcomes

    def gather_at_rank_zero(self, value: Any) -> list[Any]:
        """As `gather`, for large values. The other workers get an empty list."""
        values = [value] * self.size * self.is_rank_zero
        if self.size > 1:
            dist.gather_object(value, values if self.is_rank_zero else None)
        return values

    @contextmanager
    def folder_of_machine(self, prefix: str, fill: Callable[[Path], None]) -> Iterator[Path]:
        """A temporary folder that one worker of each machine fills, for all of them to map."""
        with tempfile.TemporaryDirectory(prefix=prefix) as mine:
            # Containers may share a host name but not a disk, so a worker must also see the folder that it picks.
            offers = self.gather((socket.gethostname(), mine))
            folder = next(Path(path) for host, path in offers if host == socket.gethostname() and Path(path).is_dir())
            if folder == Path(mine):
                with writing_to(folder):
                    fill(folder)
            self.wait_for_all()
            yield folder
            self.wait_for_all()

    def exchange(self, tensor: Tensor, sending: list[int], receiving: list[int]) -> Tensor:
        """Send `sending[w]` rows to each worker w in turn, and return the `receiving[w]` rows that came from each."""
        if self.size == 1:
            return tensor
        received = tensor.new_empty(sum(receiving), *tensor.shape[1:])
        if self.device.type != "cpu":
            dist.all_to_all_single(received, tensor.contiguous(), receiving, sending)
            return received
        outgoing, incoming = tensor.contiguous().split(sending), received.split(receiving)
        with self.swapping(outgoing, incoming):
            incoming[self.rank].copy_(outgoing[self.rank])
        return received

    @contextmanager
    def swapping(self, outgoing: Sequence[Tensor], incoming: Sequence[Tensor]) -> Iterator[None]:
        """On CPUs: sends each other worker its tensor, and fills that worker's by the end of the block.

        This worker's own stay where they are. Unlike gloo's collectives, this needs no other thread to start it.
        """
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        pending = [dist.irecv(incoming[other], other) for other in others if incoming[other].numel()]
        pending += [dist.isend(outgoing[other], other) for other in others if outgoing[other].numel()]
        yield
        for work in pending:
            assert work is not None
            work.wait()

    @contextmanager
    def summing(self, tensor: Tensor) -> Iterator[None]:
        """As `sum`, by the end of the block. On CPUs, a small tensor travels beside whatever the block exchanges."""
        if self.size == 1 or self.device.type != "cpu" or tensor.nbytes * (self.size - 1) > _MOST_BYTES_SENT_WHOLE:
            yield
            self.sum(tensor)
            return
        terms = tensor.new_empty(self.size, *tensor.shape)
        with self.swapping([tensor] * self.size, list(terms)):
            terms[self.rank] = tensor
            yield
        torch.sum(terms, dim=0, out=tensor)
