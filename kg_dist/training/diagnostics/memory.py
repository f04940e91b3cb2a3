"""The memory that training will need."""

from typing import NamedTuple

from kg_dist.config.schema import Config
from kg_dist.core import memory
from kg_dist.core.text import in_bytes
from kg_dist.graph.options import lists_needed, negative_count
from kg_dist.reranking.limits import most_fitted_triples
from kg_dist.rules.limits import mining_limits
from kg_dist.store.graph import PreparedGraph

# Python with torch, DGL and Ray, a partition of triples, and the tensors of a default step.
PROCESS_BYTES = 900_000_000
# A small graph's partition and steps take less than that.
_BARE_PROCESS_BYTES, _WORKING_BYTES_PER_TRIPLE = 700_000_000, 1000
# The peak for each training triple, while they are sorted for filtered negatives, and for each false one.
_FILTER_BYTES = 160
# The re-ranker's inputs for one candidate of a triple's two queries, twice while they are joined.
_FEATURE_BYTES = 300
# A key and a count for each rule that mining comes across, and their copies while those of a round are added.
_CANDIDATE_RULE_BYTES = 80
_ROWS_PER_TRIPLE = 3
MOST_STEPS = 2048
"""In a round. A checkpoint, and so Ctrl-C, waits for its end."""


class Need(NamedTuple):
    """In bytes."""

    table: int
    """The rows and their optimiser state, which the workers divide among them."""
    each: int
    """What every worker holds besides."""
    neighbours: int
    """The lists and the paths' edges, which a machine's workers map from one copy. The system may page them out."""
    is_encoded: bool
    round_rows: int
    """A worker's copy of rows in a long round."""
    step_rows: int
    """The same in a round of one step."""

    def per_worker(self, workers: int) -> int:
        """Without the neighbours."""
        shard = -(-self.table // workers)
        encoded = shard * (self.is_encoded and shard <= memory.KEPT_BYTES)
        return self.each + shard + max(encoded, self.round_rows * (workers > 1))

    def peak(self, workers: int) -> int:
        return self.per_worker(workers) + self.neighbours


def row_bytes(config: Config) -> int:
    """With its optimiser's state."""
    return 4 * (config.model.width + 1)


def estimate(graph: PreparedGraph, config: Config) -> Need:
    scorer, encoder, neighbours = config.model.scorer_traits, config.model.encoder_traits, 0
    if encoder.uses_neighbours:
        longest, has_relations = lists_needed(graph, config)
        edges, size = graph.neighbour_count(longest), graph.adjacency_integer_size(longest)
        neighbours = (graph.entity_count + edges) * size + 4 * edges * has_relations
    each = min(PROCESS_BYTES, _BARE_PROCESS_BYTES + _WORKING_BYTES_PER_TRIPLE * graph.triple_count("train"))
    # A parameter comes with its gradient, the workers' agreed copy, and Adam's two moments.
    each += 20 * sum(traits.parameter_count(config, graph.relation_count) for traits in (scorer, encoder))
    each += _step_bytes(graph, config)
    if config.train.filtered_negatives:
        each += _FILTER_BYTES * graph.triple_count("train")
    each += _FILTER_BYTES * graph.triple_count("train", true=False)
    if config.rules.enabled:
        fitted = min(graph.triple_count("valid"), most_fitted_triples(config, graph))
        candidates = mining_limits(graph.triple_count("train"), config.rules.budget).candidates
        # Mining has ended when the evidence is gathered.
        each += max(_CANDIDATE_RULE_BYTES * candidates, _FEATURE_BYTES * config.rules.shortlist * fitted)
        neighbours += 8 * (graph.entity_count + (3 if graph.mean_weight else 2) * graph.triple_count("train"))
    row, fanout = row_bytes(config), config.router.neighbours * encoder.uses_neighbours
    in_round = min(graph.triple_count("train") // config.cluster.workers, MOST_STEPS * config.train.batch_size)
    rows = (graph.entity_count, _ROWS_PER_TRIPLE * in_round, 2 * config.train.batch_size * (1 + fanout))
    table, round_rows, step_rows = (row * min(graph.entity_count, count) for count in rows)
    return Need(table, each, neighbours, not encoder.is_identity, round_rows, step_rows)


def _step_bytes(graph: PreparedGraph, config: Config) -> int:
    """The arrays of a step that grow with its options, on one worker."""
    train = config.train
    queries = 2 * min(train.batch_size, graph.triple_count("train"))
    fanout = config.router.neighbours * config.model.encoder_traits.uses_neighbours
    is_shared = train.corruption == "shared"
    negatives = negative_count(config, graph.entity_count)
    seed_nodes = min(graph.entity_count, queries + negatives * (1 if is_shared else queries))
    # A captured step keeps room for the most rows that a batch can need, their gradients and a copy.
    padded_rows = min(graph.entity_count, (queries + seed_nodes) * (1 + fanout)) * config.cluster.gpu
    # Backwards, `torch.cdist` keeps every pair's differences. The CPU's kernel does not.
    is_cdist = config.model.scorer_traits.is_distance and config.transparse.norm == 1 and config.cluster.gpu
    differences = queries * negatives * (is_cdist and is_shared)
    return (
        12 * queries * negatives + (12 * padded_rows + 4 * differences) * config.model.width + 32 * seed_nodes * fanout
    )


def describe_memory(graph: PreparedGraph, config: Config) -> str:
    model, workers = config.model, config.cluster.workers
    needed = estimate(graph, config).peak(workers)
    return (
        f"Training {model.encoder} + {model.scorer} at model.dim={model.dim} will need about "
        f"{in_bytes(needed)} of memory{f' on each of {workers} workers' * (workers > 1)}."
    )
