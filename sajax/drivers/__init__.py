"""What feeds a transform: `run` for JAX oracles, `Session` for outside simulators."""
