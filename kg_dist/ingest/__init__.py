"""Finds the user's triples and reads them, piece by piece, as frames of labels."""
