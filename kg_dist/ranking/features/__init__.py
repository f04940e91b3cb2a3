"""What the re-ranker is told about each candidate."""
