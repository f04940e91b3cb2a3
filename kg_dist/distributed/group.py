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

Item = TypeVar("Item")
Result = TypeVar("Result")
CPU = torch.device("cpu")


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
        if self.size > 1:
            self.sum(torch.zeros(1, device=self.device)).item()

    def gather(self, value: Any) -> list[Any]:
        """Every worker's small value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def divided(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Each worker does its share of the items, and gets all results in their order."""
        shares = self.each_or_refusal(lambda: [task(item) for item in items[self.rank :: self.size]])
        return [shares[at % self.size][at // self.size] for at in range(len(items))]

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
        return self.begin_exchange(tensor, sending, receiving)()

    def begin_exchange(self, tensor: Tensor, sending: list[int], receiving: list[int]) -> Callable[[], Tensor]:
        """As `exchange`, but it returns at once, with a function that waits for the rows."""
        if self.size == 1:
            return lambda: tensor
        tensor, received = tensor.contiguous(), tensor.new_empty(sum(receiving), *tensor.shape[1:])
        if tensor.is_cuda:
            transfers = [dist.all_to_all_single(received, tensor, receiving, sending, async_op=True)]
        else:
            # Gloo's all-to-all sends first, so its word that it can receive waits behind the rows, and the two
            # directions of a link take turns. Receiving first uses both at once.
            others = [(self.rank + shift) % self.size for shift in range(1, self.size)]
            coming, going = received.split(receiving), tensor.split(sending)
            transfers = [dist.irecv(coming[other], other) for other in others if receiving[other]]
            transfers += [dist.isend(going[other], other) for other in others if sending[other]]
            coming[self.rank].copy_(going[self.rank])

        def finish() -> Tensor:
            for transfer in transfers:
                assert transfer is not None
                transfer.wait()
            return received

        return finish
