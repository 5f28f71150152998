"""One simulated scanner, for training, evaluation, benchmarks and the demo."""
