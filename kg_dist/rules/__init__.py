"""Paths through the training triples: the rules mined from them, and the reasons that they give."""
