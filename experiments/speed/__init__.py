"""Benchmarks. `docs/speed.md` has their figures."""
