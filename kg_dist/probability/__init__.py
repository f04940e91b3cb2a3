"""The one probability that a triple is true."""
