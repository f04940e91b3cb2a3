"""The facts that a graph lacks, and those that it should not have."""
