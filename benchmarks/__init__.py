"""Speed, memory and quality beside the peers. Run one with `python -m benchmarks.NAME`."""
