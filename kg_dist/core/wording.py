"""Sentences that the terminal, the report and the service share."""

from typing import Any


def probability_basis(described: dict[str, Any] | None) -> str:
    """described: `probability` in `metrics.json`."""
    if described is None:
        return "This model gives no probabilities: it had too few validation triples to fit them on."
    if count := described.get("reviews"):
        return f"Probabilities follow {count:,} accepted and rejected suggestions, and hold for such triples."
    if described["missing"] is None:
        return "Probabilities were fitted on the validation triples marked true and false, and hold for such triples."
    percent = 100 * described["missing"]
    return f"Probabilities assume that the graph lacks {percent:g}% of its facts. Set that with probability.missing."
