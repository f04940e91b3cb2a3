"""Exact ranking and triple classification over sharded vectors."""
