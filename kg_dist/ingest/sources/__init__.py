"""Where rows come from: paths, data frames and benchmarks."""
