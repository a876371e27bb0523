"""The count of relaxations along the slowest direction, on paths whose count is known."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

from sajax.intervals.diagnostics.epochs import starts_a_block
from sajax.intervals.diagnostics.slowest import Blocks

STEPS, DIM = 2000, 40
SPAN = STEPS - 64  # Ten blocks reach back to step 64.


@jax.jit
def relaxations(path):
    def take(blocks, row):
        count, point, step = row
        turned = blocks.turned(blocks.scale, blocks.directions[1])
        blocks = jax.tree.map(lambda a, b: jnp.where(starts_a_block(count), a, b), turned, blocks)
        return blocks.after(point, step, jnp.float32(1), jnp.float32(1)), None

    rows = jnp.arange(STEPS, dtype=jnp.int32), path[1:], jnp.diff(path, axis=0)
    return jax.lax.scan(take, Blocks.start(path[0]), rows)[0].slowest().relaxations[0]


def median_count(rate, flat):
    """For an autoregression that forgets at `rate`, except perhaps along the diagonal."""
    noise = np.random.default_rng(0).standard_normal((20, STEPS + 1, DIM))
    common = noise.mean(axis=2, keepdims=True) * flat
    paths = signal.lfilter([1], [1, rate - 1], noise - common, axis=1) + common.cumsum(axis=1)
    return np.median([relaxations(path) for path in paths.astype(np.float32)])


def test_choosing_among_many_directions_does_not_make_one_look_slow():
    # Measured on the data that chose it, the direction would show about a third of the count.
    assert 0.8 < median_count(40 / SPAN, flat=False) / 40 < 1.25


def test_a_random_walk_is_found_among_many_fast_directions():
    assert median_count(100 / SPAN, flat=True) < 10  # By itself it would show 4 or 5.
