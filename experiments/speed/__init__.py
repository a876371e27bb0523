"""Benchmarks. `docs/benchmarks/speed.md` has their figures."""
