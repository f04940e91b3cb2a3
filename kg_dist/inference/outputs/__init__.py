"""Evaluations, comparisons and exports of stored models."""
