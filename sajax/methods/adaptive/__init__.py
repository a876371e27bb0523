"""The method behind `minimize`, which finds its own noise, widths, order, metric and steps.

`method` is the transform. It hands the search to `surrogate`, which models all nearby observations,
or beyond `constants.MOST_MODELLED` coordinates to `lines`, whose cost is linear. `space` turns
parameters into a vector with a `Domain`, `report` holds what either search has to say, and
`constants` every number. docs/adaptive.md explains the whole.
"""

from sajax.methods.adaptive.method import AdaptiveState, adaptive

__all__ = ["AdaptiveState", "adaptive"]
