"""Paths through the training triples: the rules mined from them, the evidence they give, and the re-ranker."""
