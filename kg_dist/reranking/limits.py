"""How much the fits take in."""

from kg_dist.config.schema import Config

_MOST_FITTED_TRIPLES, _SHORTLIST_FOR_ALL_OF_THEM = 20_000, 256


def most_fitted_triples(config: Config) -> int:
    """Of those that the re-ranker is fitted on. Their evidence is held at once, so longer shortlists allow fewer."""
    allowed = (
        _MOST_FITTED_TRIPLES * _SHORTLIST_FOR_ALL_OF_THEM // max(config.rules.shortlist, _SHORTLIST_FOR_ALL_OF_THEM)
    )
    return min(config.eval.max_triples, allowed)
