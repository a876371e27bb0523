"""What `minimize_external` gives people whose simulator is costly: docs/benchmarks/costly.md."""
