"""Sentences that the terminal, the report and the service share."""

from typing import Any


def probability_basis(described: dict[str, Any] | None) -> str:
    """described: `probability` in `metrics.json`."""
    if described is None:
        return "This model gives no probabilities: it had too few validation triples to fit them on."
    if horizon := described.get("horizon"):
        return f"A probability is that of the triple occurring within {horizon}, from the time that is asked about."
    if count := described.get("reviews"):
        return f"Probabilities follow {count:,} accepted and rejected suggestions, and hold for such triples."
    if described["missing"] is None:
        return "Probabilities were fitted on the validation triples marked true and false, and hold for such triples."
    percent = 100 * described["missing"]
    return f"Probabilities assume that the graph lacks {percent:g}% of its facts. Set that with probability.missing."


def reranker_outcome(choice: dict[str, Any]) -> str:
    """choice: `rules.reranker` in `metrics.json`."""
    method = choice["method"]
    if method == "inherited":
        return "The re-ranker is that of train.init_from."
    if method not in ("embedding", "repeating the past"):
        return f"Held-out validation queries chose the re-ranker: {method}."
    cause = "they do not help on validation queries" if choice["shortlist_mrr"] else "too few triples validate them"
    if method == "embedding":
        return f"The rules give reasons, but are not used for ranking: {cause}."
    return f"The forecasts only repeat the past. The embedding and the rules are not used for ranking: {cause}."


def arrow(relation: str, is_backwards: bool = False) -> str:
    """What stands between the two ends of a fact. It points from the head to the tail."""
    return f" <-[{relation}]- " if is_backwards else f" -[{relation}]-> "
