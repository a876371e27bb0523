"""Makes many steps of many replications fast. Algorithms know nothing of it.

`loop` reorders the work of a step, which `graph` has taken apart; `draws` has faster forms of JAX's
random primitives; `placement` spreads replications over cores, devices and hosts.
"""
