"""The step of fixed shapes that a GPU replays, and its batches."""
