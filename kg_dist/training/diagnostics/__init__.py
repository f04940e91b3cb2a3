"""The self-check, the pace of steps, and the memory that a run needs."""
