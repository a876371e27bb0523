"""The driver for simulators outside JAX: ask and tell, and executors."""
