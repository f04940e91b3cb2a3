"""The graph by id: queries, adjacency, and the index of known triples."""
