"""A search that models all nearby observations.

Probes lie at the iterate plus `shape @ z` (`frame`), and the objective is a polynomial in z whose
terms have variances of their own (`prior`). `batch` observes the current probes, and `window`
remembers them, on the scale of `warp`. `fit` learns the variances and the outliers, through
`posterior`. From that come the move (`step`, `progress`), the next probes (`region`, `design`) and
the interval (`accuracy`). `advance` takes those in turn, on the `state`, and `search` is the loop.
`departure` checks the first moves without the model.
"""
