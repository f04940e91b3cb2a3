"""The prepared graph and the run folder on disk. No other package knows their files."""
