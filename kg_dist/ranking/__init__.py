"""The one way from queries, as ids, to scores, top answers and ranks."""
