"""Sweeps: which options to try, and what came of them. Only `cluster/ray_tune.py` knows Ray Tune."""
