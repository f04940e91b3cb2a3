"""Encoders and scorers, written for one device: no ranks, no Ray, no files."""
