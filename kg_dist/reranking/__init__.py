"""What is fitted on validation triples once the embedding is trained."""
