"""Makes many steps of many replications fast. Algorithms know nothing of it.

Reading a step: `opening` makes a `graph` of it, with its `inner_loops`, `factorisations` and gamma
`draws` replaced, and `stages` sorts its operations by what they wait for.

Running it: `loop` takes blocks of steps, whose operations go through `evaluation` and `batches`,
in the `forms` and with the `hints` that suit XLA on a CPU. `plain` takes the steps as they are,
and `oracle_only` then rewrites no more than the oracle.

Driving it: `replicas` works from the host, on the cores or devices that `layout` picks from a
step's `profile` and `costs`, and `traced` inside a caller's `jit` or `grad`. Both go by `tiles`.
`eager` stands in for them all when JAX is set for debugging.
"""
