"""What happens next: time as a retriever and a feature group, for a graph that is split by time."""
