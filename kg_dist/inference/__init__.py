"""A trained model, loaded from its folder and asked by label."""
