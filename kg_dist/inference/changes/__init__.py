"""Facts that were added, removed or marked false after training."""
