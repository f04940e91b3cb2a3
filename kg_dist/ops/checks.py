"""Compares kernels with their reference forms, on small random problems of a configuration's sizes."""

from collections.abc import Callable

import torch
from torch import Tensor

from kg_dist.config.schema import Config
from kg_dist.core.errors import naming_line
from kg_dist.ops.catalogue import EAGER, Kernels
from kg_dist.ops.randomness import seeded
from kg_dist.ops.reference.multiplication import COMPLEX, CROSSED_HALVES, HAMILTON, REAL, part_count
from kg_dist.ops.reference.projection import NonZeros
from kg_dist.ops.reference.queries import QueryRecipe
from kg_dist.ops.reference.row_update import RowOptimiser, within_unit_length
from kg_dist.ops.reference.sampled_softmax import SoftmaxCandidates
from kg_dist.ops.sparsity import scattered_pattern

TOLERANCE = 1e-3
"""Rounding gives about 1e-6. A wrong index gives about 1."""
_QUERIES, _THETAS = 12, (1, 0.9, 0.95)


def fault(kernels: Kernels, name: str, config: Config, device: torch.device) -> str | None:
    """What is wrong with that kernel, to follow its name in a sentence."""
    try:
        error = difference(kernels, name, config, device)
    except Exception as failure:  # Triton, the driver and the C compiler each have their own.
        return described(failure)
    return None if error <= TOLERANCE else f"differs from its formula by {error:.2g}"


def described(failure: Exception) -> str:
    return f"failed ({type(failure).__name__}: {naming_line(failure)})"


def difference(kernels: Kernels, name: str, config: Config, device: torch.device) -> float:
    """The largest error in the values or the gradients of one kernel, relative to their size. NaN if any is."""
    found, expected = (getattr(Problems(config, device), name)(getattr(side, name)) for side in (kernels, EAGER))
    errors = [(a - b).norm() / b.norm().clamp(min=1) for a, b in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


class Problems:
    """A method for each kernel, which gives all its results."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self._config, self._device, self._random = config, device, torch.Generator().manual_seed(0)
        self._parts, self._width = config.model.scorer_traits.parts, config.model.width

    def route(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        router, rows = self._config.router, 3 * _QUERIES
        size = max(1, self._config.model.dim // router.components)
        # Components of one float are +1 or -1, and if they cancel, the sign of their sum is left to rounding.
        embeddings = self._normal(rows, self._parts, router.components, size).add_(9 * (size == 1)).requires_grad_()
        neighbours = self._ids(-rows // 4, rows, _QUERIES, router.neighbours).clamp(min=-1)
        settings = router.iterations, router.neighbour_weight, router.sharpness
        routed = kernel(embeddings, self._ids(0, rows, _QUERIES), neighbours, *settings)
        return self._with_gradients(routed, embeddings)

    def sampled_softmax(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        count = self._config.train.negatives
        queries = (self._normal(_QUERIES, self._width) / self._width**0.5).requires_grad_()
        vectors = self._normal(count + 4, self._width).requires_grad_()
        # Of eight entities, half are negatives too, and an anchor is now and then its own answer.
        anchors, answers = self._ids(0, min(8, count + 4), 2, _QUERIES)
        negatives = torch.arange(4, count + 4, device=self._device).flip(0)
        candidates = SoftmaxCandidates(
            anchors, answers, negatives, self._normal(count), self._config.train.own_negative
        )
        left_out, weights = self._normal(_QUERIES, 1 + count) > 0.5, self._normal(_QUERIES).abs()
        train = self._config.train
        # A GPU compiles each form by itself, so this is the one that the run will use.
        has_weights = train.question_weight != 1 or "weight" in self._config.input.extra_columns
        candidates = candidates._replace(
            weights=weights if has_weights else None,
            left_out=left_out if train.typed_negatives or train.filtered_negatives else None,
        )
        return self._with_gradients(kernel(queries, vectors, candidates), queries, vectors)

    def update_rows(self, kernel: Callable[..., None]) -> list[Tensor]:
        results = []
        for is_bounded in (False, True):
            rows, mean_squares = self._normal(_QUERIES, self._width), self._normal(_QUERIES).relu()
            rows = within_unit_length(rows) if is_bounded else rows
            adaptive = self._config.train.optimiser == "adaptive"
            optimiser = RowOptimiser(rows, mean_squares if adaptive else None, is_bounded)
            kernel(optimiser, self._ids(-3, _QUERIES, _QUERIES).clamp(min=-1), self._normal(_QUERIES, self._width), 0.5)
            results += [rows, mean_squares]
        return results

    def project(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        dim, train, non_zeros, results = self._config.model.dim, self._config.train, self._non_zeros(), []
        for per_query in (1, 1 + train.own_negative + train.negatives * (train.corruption != "shared")):
            vectors = self._normal(_QUERIES, per_query, dim).requires_grad_()
            projected = kernel(vectors, non_zeros, self._ids(0, len(_THETAS), _QUERIES))
            results += self._with_gradients(projected, vectors, non_zeros.values)
        return results

    def projected_distances(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        ends = [self._normal(rows, self._config.model.dim).requires_grad_() for rows in (_QUERIES, 70)]
        non_zeros, matrices = self._non_zeros(), self._ids(0, len(_THETAS), _QUERIES)
        distances = (kernel(*ends, non_zeros, matrices, norm) for norm in (1, 2))
        return [result for each in distances for result in self._with_gradients(each, *ends, non_zeros.values)]

    def l1_distances(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        ends = self._normal(_QUERIES, self._width), self._normal(150, self._width)
        return [kernel(*ends), *self._with_gradients(kernel(*(end.requires_grad_() for end in ends)), *ends)]

    def higher_minus_lower(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        return [kernel(self._normal(_QUERIES, 150).round(), _QUERIES, self._normal(_QUERIES).round())]

    def gather_dropout(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        table, results = self._normal(_QUERIES, self._width).requires_grad_(), []
        for positions, rate in ((None, 0.3), (self._ids(0, _QUERIES, 20), 0.1), (self._ids(0, _QUERIES, 5), 0.0)):
            with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
                results += self._with_gradients(kernel(table, positions, rate, 1.5), table)
        return results

    def multiply(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        results = []
        for rule in (CROSSED_HALVES, COMPLEX, HAMILTON):
            ends = [self._normal(_QUERIES, part_count(rule) * self._config.model.dim).requires_grad_() for _ in "lr"]
            results += self._with_gradients(kernel(*ends, rule), *ends)
        return results

    def bilinear_queries(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        results = []
        for rule, dropout, table_count in ((REAL, 0.1, 2), (CROSSED_HALVES, 0.0, 3), (HAMILTON, 0.3, 3)):
            tables = [
                self._normal(rows, part_count(rule) * self._config.model.dim).requires_grad_() for rows in (9, 5, 5)
            ]
            recipe = QueryRecipe(self._ids(0, 9, _QUERIES), self._ids(0, 5, _QUERIES), rule, dropout, 2.5)
            with seeded(0, self._device):
                queries = kernel(*tables[:2], tables[2] if table_count == 3 else None, recipe)
            results += self._with_gradients(queries, *tables[:table_count])
        return results

    def listed_distances(self, kernel: Callable[..., Tensor]) -> list[Tensor]:
        ends = [self._normal(rows, self._width).requires_grad_() for rows in (_QUERIES, 20)]
        listed = self._ids(0, 20, _QUERIES, 5)
        return [result for norm in (1, 2) for result in self._with_gradients(kernel(*ends, listed, norm), *ends)]

    def _non_zeros(self) -> NonZeros:
        patterns = [torch.from_numpy(scattered_pattern(theta, self._config.model.dim, 0, 0)) for theta in _THETAS]
        positions, offsets = torch.cat(patterns).int(), torch.tensor([0, *map(len, patterns)]).cumsum(0)
        values = self._normal(len(positions)).requires_grad_()
        return NonZeros(values, positions.to(self._device), offsets.to(self._device))

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._random).to(self._device)

    def _ids(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self._random).to(self._device)

    def _with_gradients(self, result: Tensor, *inputs: Tensor) -> list[Tensor]:
        return [result.detach(), *torch.autograd.grad(result, inputs, self._normal(*result.shape))]
