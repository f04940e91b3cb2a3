"""Fits re-rankers of rising complexity on validation queries, and lets held-out folds of them choose one."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kg_dist.core.hashing import Purpose, derived_seed
from kg_dist.graph.queries import Ids
from kg_dist.ops.adam import AdamW
from kg_dist.ranking.features.base import LOG_PROBABILITY
from kg_dist.ranking.reranker import FOLDS, METHODS, Ensemble

FEWEST_QUERIES, FEWEST_FOR_A_NETWORK = 20, 1500
_FEWEST_FOR_OWN_ROW, _MOST_ROWS = 8, 1024
_MOST_FOR_NEWTON, _NEWTON_STEPS, _RIDGE = 2048, 12, 10.0
_HIDDEN, _UNITS, _BATCH, _NEGATIVES, _RATE = 48, 24, 160, 24, 0.01
_PASSES, _MOST_STEPS = 6, 1000
_CANDIDATES_FOR_NEWTON, _CANDIDATES_AT_ONCE = 2048 * 257, 2**15


class Recipe(NamedTuple):
    strongest: tuple[str, ...] = ("confidence: log", "second confidence: log", "third confidence: log", LOG_PROBABILITY)
    """The inputs of the method `strongest rules`. The last is the first stage's."""
    decay: float = 0.05
    own_rate: float = 0.3
    """How fast a relation's own weights move, beside the shared ones."""


_FOR_MISSING_FACTS = Recipe()


class Examples(NamedTuple):
    """Queries whose answer is in their shortlist. Those that ask the same share one."""

    inputs: Tensor
    """[shortlists, n, inputs], in half precision."""
    shortlists: Tensor
    """[queries]"""
    relation_ids: Tensor
    answers: Tensor
    """[queries]: the answer's column."""
    is_wrong: Tensor
    """[queries, n]: the candidates that the answer should beat."""
    folds: Tensor

    def take(self, which: Tensor | slice) -> Self:
        return type(self)(self.inputs, *(column[which] for column in self[1:]))


class Fit(NamedTuple):
    method: str
    ensemble: Ensemble | None
    rows: Ids
    """[relation ids]"""
    mrr: dict[str, float]
    """Of each method that was tried, within the shortlists and on folds that it was not fitted on."""
    reciprocal_ranks: Tensor = torch.empty(0)
    """[queries], by the chosen one."""


def fit_best(
    examples: Examples,
    names: Sequence[str],
    relation_id_count: int,
    seed: int,
    may_be_network: bool,
    recipe: Recipe = _FOR_MISSING_FACTS,
) -> Fit:
    """A more complex method must do better than the simpler ones. Against the first stage, luck must not explain it."""
    shared = np.zeros(relation_id_count, np.int64)
    if len(examples.answers) < FEWEST_QUERIES:
        return Fit(METHODS[0], None, shared, {})
    first_stage = examples.inputs[examples.shortlists, :, names.index(recipe.strongest[-1])]
    baseline = _reciprocal_ranks(first_stage, examples)
    mrr = {METHODS[0]: baseline.mean().item()}
    best = Fit(METHODS[0], None, shared, mrr, baseline)
    for method, ensemble, rows in _candidates(examples, names, recipe, shared, seed, may_be_network):
        found = _reciprocal_ranks(_held_out_logits(ensemble, rows, examples), examples)
        mrr[method] = found.mean().item()
        if mrr[method] > mrr[best.method] and is_a_gain(found, baseline):
            best = Fit(method, ensemble, rows, mrr, found)
    return best


def is_a_gain(reciprocal_ranks: Tensor, baseline: Tensor, standard_errors: float = 0.5) -> bool:
    gains = reciprocal_ranks - baseline
    return len(gains) > 1 and bool(gains.mean() > standard_errors * gains.std() / math.sqrt(len(gains)))


def _candidates(
    examples: Examples, names: Sequence[str], recipe: Recipe, shared: Ids, seed: int, may_be_network: bool
) -> Iterator[tuple[str, Ensemble, Ids]]:
    generator = torch.Generator().manual_seed(derived_seed(seed, Purpose.RERANKER))
    most = min(_MOST_FOR_NEWTON, _CANDIDATES_FOR_NEWTON // examples.is_wrong.shape[1])
    some = examples.take(torch.randperm(len(examples.answers), generator=generator)[:most])
    inputs, counted = some.inputs[some.shortlists].float(), _counted(some)
    centres, spreads = inputs[counted].mean(dim=0), inputs[counted].std(dim=0)
    spreads = spreads.where(spreads > 1e-3, 1.0)
    inputs.sub_(centres).div_(spreads)
    # Each method is drawn towards the one before it, and the first towards the first stage's own log-softmax.
    weights = torch.zeros(len(centres), FOLDS)
    strongest = [*map(names.index, recipe.strongest)]
    weights[strongest[-1]] = spreads[strongest[-1]]
    none = torch.empty(0)
    for method, columns, ridge in ((METHODS[1], strongest, 1.0), (METHODS[2], slice(None), _RIDGE)):
        # At 0 the chances are even, where a sharp first stage would leave the Hessian nearly empty.
        weights, start = weights.clone(), torch.zeros_like(weights[columns, 0])
        for fold in range(FOLDS):
            rest = some.folds != fold
            given = inputs[rest][..., columns], some.answers[rest], counted[rest]
            weights[columns, fold] = start = _softmax_regression(*given, weights[columns, fold], ridge, start)
        yield method, (linear := Ensemble(centres, spreads, weights[None], *(none.clone() for _ in range(5)))), shared
    if may_be_network and len(examples.answers) >= FEWEST_FOR_A_NETWORK:
        counts = np.bincount(examples.relation_ids, minlength=len(shared))
        own = np.argsort(-counts, kind="stable")[: min(_MOST_ROWS, (counts >= _FEWEST_FOR_OWN_ROW).sum())]
        rows = shared.copy()
        rows[own] = 1 + np.arange(len(own))
        yield METHODS[3], _fit_network(examples, linear, torch.from_numpy(rows), recipe, generator), rows


def _counted(examples: Examples) -> Tensor:
    """[queries, n]: the wrong candidates and the answer."""
    return examples.is_wrong.scatter(1, examples.answers[:, None], True)


def _softmax_regression(
    inputs: Tensor, answers: Tensor, counted: Tensor, prior: Tensor, ridge: float, start: Tensor
) -> Tensor:
    """Newton's method. inputs: [queries, n, m]; prior: [m], the mean of a normal prior whose precision is `ridge`."""

    def loss(weights: Tensor) -> tuple[float, Tensor]:
        log_probabilities = (inputs @ weights).masked_fill_(~counted, -math.inf).log_softmax(dim=1)
        misses = -log_probabilities.gather(1, answers[:, None]).double().sum()
        return (misses + ridge / 2 * (weights - prior).square().sum()).item(), log_probabilities.exp()

    observed = inputs[torch.arange(len(answers)), answers].sum(dim=0)
    value, probabilities = loss(weights := start)
    for _ in range(_NEWTON_STEPS):
        weighted = inputs * probabilities[..., None]
        means = weighted.sum(dim=1)
        hessian = (weighted.flatten(0, 1).T @ inputs.flatten(0, 1) - means.T @ means).double()
        gradient = means.sum(dim=0) - observed + ridge * (weights - prior)
        step = torch.linalg.solve(hessian + ridge * torch.eye(len(prior)), gradient.double()).float()
        if gradient @ step < 1e-4 * len(answers):
            break
        for size in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 0):
            lower, probabilities = loss(weights - size * step)
            if lower <= value:
                break
        weights, value = weights - size * step, lower
    return weights


@torch.enable_grad()
def _fit_network(
    examples: Examples, linear: Ensemble, rows: Tensor, recipe: Recipe, generator: torch.Generator
) -> Ensemble:
    """A sampled softmax over each shortlist. The members share their batches, and each ignores its own fold."""
    (count, length), width, row_count = examples.is_wrong.shape, len(linear.centres), int(rows.max()) + 1

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator) / math.sqrt(shape[-2])

    shapes = (width, FOLDS), (row_count, width, FOLDS), (FOLDS * _HIDDEN,), (row_count, FOLDS * _HIDDEN)
    shift, own_shifts, biases, own_biases = map(torch.zeros, shapes)
    first, second = normal(width, FOLDS * _HIDDEN), normal(FOLDS, _HIDDEN, _UNITS)
    second_biases, last = torch.zeros(FOLDS, 1, _UNITS), torch.zeros(FOLDS, _UNITS, 1)
    parameters = [shift, own_shifts, biases, own_biases, first, second, second_biases, last]

    def ensemble() -> Ensemble:
        weights = linear.linear + shift + recipe.own_rate * own_shifts
        return Ensemble(*linear[:2], weights, first, biases + own_biases, second, second_biases, last)

    likely = _held_out_logits(linear, np.zeros(len(rows), np.int64), examples).mul_(0.6)
    likely = likely.masked_fill_(~examples.is_wrong, -1e4).softmax(dim=1).add_(0.1 / length).mul_(examples.is_wrong)
    steps = min(_MOST_STEPS, _PASSES * count // _BATCH + 100)
    optimiser = AdamW(parameters, steps, _RATE, recipe.decay, beta2=0.999)
    order = torch.cat([torch.randperm(count, generator=generator) for _ in range(steps * _BATCH // count + 1)])
    for these in order.split(_BATCH)[:steps]:
        batch = examples.take(these)
        negatives, corrections = _sample_negatives(likely[these], generator)
        cells = batch.shortlists[:, None] * length + torch.cat([batch.answers[:, None], negatives], dim=1)
        inputs = linear.standardised(torch.embedding(examples.inputs.flatten(0, 1), cells).float())
        logits = ensemble().logits(inputs, rows[batch.relation_ids]) + pad(corrections, (1, 0))
        losses = -logits.log_softmax(dim=-1)[..., 0]
        optimiser.step((losses * (batch.folds != torch.arange(FOLDS)[:, None])).mean())
    return Ensemble(*(values.detach() for values in ensemble()))


def _sample_negatives(likely: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Priority sampling, without replacement. likely: [queries, n]; returns columns, and their logQ corrections."""
    priorities = pad(likely / torch.rand(likely.shape, generator=generator).clamp_(min=1e-9), (0, 1), value=-1.0)
    top, columns = priorities.topk(min(_NEGATIVES + 1, priorities.shape[1]), dim=1)
    drawn = likely.gather(1, columns[:, :-1])
    return columns[:, :-1], (top[:, -1:] / drawn).clamp_(min=1).log_().where(drawn > 0, -1e4)


def _held_out_logits(ensemble: Ensemble, rows: Ids, examples: Examples) -> Tensor:
    """[queries, n], each by the member that did not see it."""
    found, at_once = [], _CANDIDATES_AT_ONCE // examples.is_wrong.shape[1]
    for first in range(0, len(examples.answers), at_once):
        some = examples.take(slice(first, first + at_once))
        inputs = ensemble.standardised(some.inputs[some.shortlists].float())
        logits = ensemble.logits(inputs, torch.from_numpy(rows)[some.relation_ids])
        found.append(logits[some.folds, torch.arange(len(inputs))])
    return torch.cat(found)


def _reciprocal_ranks(logits: Tensor, examples: Examples) -> Tensor:
    outcomes = (logits - logits.gather(1, examples.answers[:, None])).float().sign_().add_(1).div_(2)
    return 1 / (1 + (outcomes * examples.is_wrong).sum(dim=1).double())
