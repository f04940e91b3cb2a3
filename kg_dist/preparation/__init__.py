"""Turns labelled triples into a prepared graph: ids, splits, statistics and neighbour lists."""
