"""What surrounds training: destinations, resuming, warm starts, progress and interruption."""
