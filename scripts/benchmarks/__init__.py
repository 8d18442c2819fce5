"""Speed and memory benchmarks, for docs/performance.md."""
