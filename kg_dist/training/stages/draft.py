"""The model that a run's stages write between them, and what each leaves for the later ones."""

import socket
from functools import cached_property
from typing import Any

from kg_dist.core.memory import peak_memory
from kg_dist.distributed.group import CPU, Group
from kg_dist.distributed.stored import StoredVectors
from kg_dist.distributed.table import ShardedTable
from kg_dist.graph.scope import EvaluationScope
from kg_dist.models.base import ModelContext
from kg_dist.models.link_model import LinkModel
from kg_dist.ops.choice import choose_kernels
from kg_dist.ranking.retrievers.embedding import EmbeddingRanker
from kg_dist.store.checksums import CheckedFiles
from kg_dist.store.graph import PreparedGraph, join_triples
from kg_dist.store.model import EARLIER_TRAIN, VECTOR_INDEX, VECTORS, ModelWriter
from kg_dist.store.run import INHERITED, WRITE_AGAIN, RunFolder
from kg_dist.store.tensors import RowFiles, Tensors, mapped_arrays, read_tensors
from kg_dist.training.job import TrainingJob


class Draft:
    """One stage's view of it."""

    def __init__(self, job: TrainingJob, graph: PreparedGraph, group: Group, after: str | None = None) -> None:
        """after: the stage whose results it takes up."""
        self._config, self._graph, self._group, self.run = job.config, graph, group, RunFolder(job.run)
        self.writer = ModelWriter(self.run.model)
        self.notes: dict[str, Any] = self.run.stage_notes(after) if after else {"checksums": {}}
        self._files = CheckedFiles(self.writer.folder, self.notes["checksums"], WRITE_AGAIN)

    def with_written(self, **notes: Any) -> dict[str, Any]:
        """Collective. The notes so far and those, with what all workers have written and read back."""
        self._group.each_or_refusal(self.writer.check)
        checksums = {name: value for own in self._group.gather(self.writer.checksums) for name, value in own.items()}
        peaks = self._group.gather(peak_memory())
        workers = self.notes.get("workers") or self._group.gather(
            {"node": socket.gethostname(), "device": str(self._group.device), "peak_memory_bytes": 0}
        )
        for worker, peak in zip(workers, peaks, strict=True):
            worker["peak_memory_bytes"] = max(worker["peak_memory_bytes"], peak)
        return self.notes | notes | {"checksums": self.notes["checksums"] | checksums, "workers": workers}

    def hand_on(self, stage: str, **notes: Any) -> None:
        """Collective."""
        notes = self.with_written(**notes)
        self._group.each_or_refusal(
            lambda: self.run.keep_stage_notes(stage, notes) if self._group.is_rank_zero else None
        )

    def part(self, name: str) -> Tensors:
        """Empty if no earlier stage wrote it."""
        return read_tensors(self._files, file) if self._files.has(file := f"{name}.safetensors") else {}

    @cached_property
    def scope(self) -> EvaluationScope:
        left_out = self.part(EARLIER_TRAIN).get("triples")
        return EvaluationScope(
            self._graph, self._config.eval, join_triples([] if left_out is None else [left_out.numpy()])
        )

    @cached_property
    def inherited(self) -> dict[str, Tensors]:
        """What a final model keeps of the run that it started from."""
        parts: dict[str, Tensors] = {}
        if files := self.run.inherited():
            for key, values in read_tensors(files, INHERITED).items():
                part, _, name = key.partition(":")
                parts.setdefault(part, {})[name] = values
        return parts

    def embedding(self) -> EmbeddingRanker:
        """As a loaded model has it, on the CPU and with all the vectors. A GPU makes the passes over all candidates."""
        if self.notes.get("vector_index"):
            from kg_dist.ranking.retrievers.indexed import IndexedRanker
            from kg_dist.ranking.retrievers.vector_index import VectorIndex

            exact, stored = self.embedding_on(Group()), mapped_arrays(self._files, f"{VECTOR_INDEX}.safetensors")
            return IndexedRanker(exact.scorer, exact.vectors, VectorIndex.from_arrays(stored))
        on_gpu = None if self._group.device == CPU else self.embedding_on(Group(device=self._group.device))
        return self.embedding_on(Group(), on_gpu)

    def embedding_on(self, group: Group, on_gpu: EmbeddingRanker | None = None) -> EmbeddingRanker:
        """group: those that divide the vectors."""
        config, graph = self._config, self._graph
        kernels, _ = choose_kernels(config, group.device)
        model = LinkModel(ModelContext.of(config, graph, kernels, will_load=True))
        model.load_weights({kind: self.part(kind) for kind in ("scorer", "encoder")})
        files = RowFiles(self._files, VECTORS, self.notes["files"][VECTORS])
        stored = StoredVectors(files, VECTORS, graph.entity_count, config.model.width, group)
        vectors = ShardedTable.holding(stored) if group.device != CPU and stored.is_small else stored
        return EmbeddingRanker(model.to(group.device).eval().requires_grad_(False).scorer, vectors, on_gpu)
