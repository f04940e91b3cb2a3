"""Finds the user's triples and reads them as Arrow batches of labels."""
