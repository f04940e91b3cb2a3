"""Predictions, scores and browsing, by label."""
