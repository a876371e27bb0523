"""The driver for JAX oracles."""
