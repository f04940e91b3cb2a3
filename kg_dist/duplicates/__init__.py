"""Finds the pairs of entities that are one, from their names, texts and neighbours."""
