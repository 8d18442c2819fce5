"""Algorithms that are faster on a CPU than XLA's, used if `optimize_for_cpu` is set."""
