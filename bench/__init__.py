"""The benchmarks that scripts/bench runs. docs/performance.md has their method and results."""
