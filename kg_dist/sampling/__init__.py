"""What a step trains on: triples, negatives and neighbours."""
