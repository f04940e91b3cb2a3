"""The options: their schema, parsing and defaults, and the registry of models."""
