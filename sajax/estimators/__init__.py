"""Gradient estimates from noisy values: directions × stencils."""
