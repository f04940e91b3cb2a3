"""A run's stages after `prepare`: training the embedding, mining and fitting the rules, and evaluating."""
