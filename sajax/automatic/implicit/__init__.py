"""Derivatives of a solution, by the implicit function theorem, for `solve` and `minimize`.

If E F(x, θ) = 0 then dx = -J⁻¹ ∂F/∂θ dθ. `rule` applies that, from fresh observations at the
solution, so the search is never differentiated. `equations` gives F, and `jumps` adds what
automatic differentiation cannot see.
"""

from sajax.automatic.implicit.rule import run_implicitly

__all__ = ["run_implicitly"]
