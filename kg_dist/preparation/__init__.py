"""Turns labelled triples into a prepared graph, on disk, a piece or bucket at a time. `stages.py` has the order."""
