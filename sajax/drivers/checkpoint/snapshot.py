"""Work that was done, in the one form in which it is saved and resumed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sajax.core.trees import as_numpy, is_key
from sajax.drivers.checkpoint.identity import Identity, difference
from sajax.drivers.checkpoint.storage import CheckpointError
from sajax.drivers.limits import Limit

HISTORY = "history.closed"
"""The array with a row for each call that a step has used, or that the user gave."""


class Value(NamedTuple):
    """What one call of a simulator gave.

    Attributes:
        batch: The count of steps before its step, or the name of a sample outside the steps.
        position: Its place in that batch.
    """

    batch: int | str
    position: int
    value: Any


class Origin(NamedTuple):
    """The parts of a `Snapshot` that a result holds for nothing but `resume=`."""

    identity: Identity
    arrays: dict[str, np.ndarray] = {}  # noqa: RUF012
    values: Sequence[Value] = ()
    stream: Any = None  # With what has been read ahead of the steps. It is never saved.


class Snapshot(NamedTuple):
    """Work that was done.

    Attributes:
        source: What to call it in an error.
        identity: Whose work it is.
        steps: How far its arrays have got.
        observations: All that it has paid for, `values` included.
        arrays: By their paths. Typed keys are held as their data.
        values: What a simulator gave that those steps have not used, in the order of arrival.
    """

    source: str
    identity: Identity
    steps: int
    observations: int
    arrays: dict[str, np.ndarray]
    values: Sequence[Value] = ()

    @property
    def holds_work(self) -> bool:
        """Whether it has any value, paid for or given."""
        return self.observations > 0 or len(self.arrays.get(HISTORY, ())) > 0

    def check(self, identity: Identity, limit: Limit) -> None:
        """Refuse to go on, unless it is the same work and has not passed the limit."""
        if cause := difference(self.identity, identity):
            raise self.foreign(cause)
        # The journal may reach further than the arrays. Its last step may be unfinished.
        steps = max([self.steps, *(x.batch for x in self.values if isinstance(x.batch, int))])
        if steps > limit.steps:
            raise CheckpointError(
                f"{self.source} has taken {steps:,} steps and {self.observations:,} observations, "
                f"which is more than {limit.given} allows. That counts from the very start."
            )

    def tree(self, name: str, like: Any, axes: tuple[int, ...] = ()) -> Any:
        """The pytree saved under `name`, whose leaves must be `like`'s with these leading axes."""
        leaves, structure = jax.tree.flatten_with_path(like)
        wanted = {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        if odd := {path for path in self.arrays if path.startswith(name)} ^ set(wanted):
            raise self.foreign(f"only one of the two has `{min(odd)}`")
        return jax.tree.unflatten(structure, [self._leaf(*each, axes) for each in wanted.items()])

    def _leaf(self, path: str, like: Any, axes: tuple[int, ...]) -> Any:
        array: Any = self.arrays[path]
        plain = jax.eval_shape(jax.random.key_data, like) if is_key(like) else like
        if (array.dtype, array.shape) != (plain.dtype, (*axes, *plain.shape)):
            raise self.foreign(
                f"`{path}` is {array.dtype}{list(array.shape)} there, and "
                f"{plain.dtype}{[*axes, *plain.shape]} here"
            )
        if is_key(like):
            return jax.random.wrap_key_data(
                array, impl=jax.random.key_impl(jnp.zeros((), like.dtype))
            )
        return array

    def foreign(self, cause: str) -> CheckpointError:
        """The refusal to go on from another run's work."""
        return CheckpointError(
            f"{self.source} is from another run: {cause}. Pass the arguments that made it, or "
            "start anew without it."
        )


def named_arrays(**parts: Any) -> dict[str, np.ndarray]:
    """The leaves of some pytrees, as a `Snapshot` holds them."""
    return {
        name + jax.tree_util.keystr(path): as_numpy(x)
        for name, tree in parts.items()
        for path, x in jax.tree.leaves_with_path(tree)
    }
