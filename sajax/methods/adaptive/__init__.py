"""The method behind `minimize`, which finds its own noise level, widths, order, metric and step.

A step observes a few lines through the iterate (`design`, `fold`) and reads them (`repair`,
`lines`). From them it learns the noise (`noise`), the order of the differences (`order`), and the
curvature (`curvature`, then `hessian` and `dense`, or `diagonal`). Then it moves (`step`) and sets
the next width (`width`, `scales`). `learning` and `method` put the parts together, and `interval`
says how good the answer is. docs/adaptive.md explains the whole.
"""

from sajax.methods.adaptive.method import AdaptiveState, adaptive

__all__ = ["AdaptiveState", "adaptive"]
