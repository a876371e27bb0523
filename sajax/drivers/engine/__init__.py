"""Makes many steps of many replications fast. Algorithms know nothing of it.

`graph` takes a step apart, `stages` sorts its operations, and `loop` runs them in blocks, through
`batches`, `draws` and `hints`. `replicas` drives that loop from the host, on the cores or devices
that `layout` picks; `traced` drives it inside a caller's `jit` or `grad`.
`eager` stands in for them all when JAX is set for debugging.
"""
