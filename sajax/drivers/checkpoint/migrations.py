"""Reading what earlier releases saved. Each function here takes a format to the next one."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sajax.core import trees
from sajax.core.types import Params
from sajax.drivers.carry import Carry
from sajax.drivers.checkpoint import storage
from sajax.drivers.checkpoint.interval_migration import migrated_intervals
from sajax.drivers.checkpoint.snapshot import Snapshot, Value, named_arrays
from sajax.drivers.plan import Plan
from sajax.estimators.shifted_solve import Spectrum
from sajax.intervals.interface import normal_quantile
from sajax.methods.adaptive.method import AdaptiveState, _Adaptive
from sajax.transforms.steps import DescendState

INHERITED = "inherited steps"
"""Where an identity holds its `Plan.inherited`."""

# Only the state of 0.1.0's adaptive method has an array whose path ends so.
_OLD_NOISE = ".model.memory.level"


def from_format_1(
    path: Path, manifest: dict[str, Any], arrays: dict[str, np.ndarray], plan: Plan
) -> Snapshot:
    """The save at `path`, for a method that now has this plan.

    A change to a method's state is one more function from a `Snapshot` to a `Snapshot`, in
    `present_carry`.
    """
    steps = manifest["steps"]
    # Today's adaptive method cannot tell at which points the open batch of the old one lay.
    batch = f"unused at step {steps}" if _old_adaptive(arrays) else steps
    values = _values(batch, arrays.pop("received_indices", ()), arrays.pop("received_values", ()))
    arrays.setdefault("marks", np.zeros(0, np.int64))
    # `minimize_external` kept its trace and its final observations in a second checkpoint.
    if number := storage.latest(path.parent / "minimize"):
        _, extras = storage.read(storage.save_path(path.parent / "minimize", number))
        values += _values(f"value at step {steps}", extras.pop("indices"), extras.pop("values"))
        arrays |= extras
    arrays = migrated_intervals(arrays)
    observations = plan.observations(steps) + len(values)
    return Snapshot(
        f"The checkpoint {path}", manifest["identity"], steps, observations, arrays, values
    )


def _values(batch: int | str, positions: Any, values: Any) -> list[Value]:
    return [Value(batch, int(i), float(x)) for i, x in zip(positions, values, strict=True)]


def inherited(manifest: dict[str, Any]) -> tuple[int, int]:
    """The steps of a save that the adaptive method of 0.1.0 took, and the cost of each."""
    identity, shapes = manifest["identity"], {x["name"]: x["shape"] for x in manifest["arrays"]}
    if not (state := _old_adaptive(shapes)) or not manifest["steps"]:
        steps, cost = identity.get(INHERITED, (0, 0))
        return steps, cost
    budget = next(identity[f"{at}.budget"] for at, x in identity.items() if x == "_Adaptive")
    dim = shapes[f"{state}.scales"][-1]
    return manifest["steps"], _old_cost(dim, 500 * dim if budget == "None" else int(budget))


def _old_cost(dim: int, budget: int) -> int:
    """The observations of one of those steps, which the saves do not hold."""
    points = 3 + 2 * sum(budget >= least * dim for least in (80, 120, 300, 1000, 4000))
    if dim <= 2:
        return 3 * points + 1
    lines = [n for n in (4, 8, 12, 16, 20, 24, 32) if n == 4 or budget >= 16 * n * points]
    if dim < lines[-1] and budget >= 10 * dim**2:
        return min(n for n in lines if n > dim) * points + 1
    best = min(lines, key=lambda n: n << (math.ceil(dim / (n - 1)) - 1).bit_length())
    return best * (points + 2 * (budget >= 40 * dim)) + 1


def _old_adaptive(paths: Any) -> str | None:
    """The path of the old adaptive method's state, if it is among these."""
    return next((x.removesuffix(_OLD_NOISE) for x in paths if x.endswith(_OLD_NOISE)), None)


def present_carry(
    snapshot: Snapshot,
    optimizer: optax.GradientTransformation,
    like: Carry,
    axes: tuple[int, ...] = (),
) -> Carry:
    """A snapshot's carry, from whichever release, in the shapes of `like` with these axes first."""
    snapshot = _with_new_adaptive(snapshot, optimizer, like.params)
    return _with_present_parts(snapshot, like).tree("carry", like, axes)


def _with_new_adaptive(
    snapshot: Snapshot, optimizer: optax.GradientTransformation, like: Params
) -> Snapshot:
    """With today's state in place of any that the adaptive method of 0.1.0 left.

    It reports what the old one did. Its search starts afresh there, with probes as wide.
    """
    if not (at := _old_adaptive(snapshot.arrays)):
        return snapshot
    arrays, axes = snapshot.arrays, snapshot.arrays["carry.count"].shape
    params = snapshot.tree("carry.params", like, axes)
    old = {path.removeprefix(at): x for path, x in arrays.items() if path.startswith(at + ".")}

    def converted(params: Params, old: dict[str, jax.Array]) -> optax.OptState:
        state = _restarted(optimizer, params, _tree(old, ".widths", params))
        return trees.map_nodes(AdaptiveState, lambda new: _reporting(new, old), state)

    state = jax.jit(jax.vmap(converted) if axes else converted)(params, old)
    new = {k: x for k, x in named_arrays(**{"carry.state": state}).items() if k.startswith(at)}
    rest = {path: x for path, x in arrays.items() if not path.startswith(at + ".")}
    return snapshot._replace(arrays=rest | new)


def _with_present_parts(snapshot: Snapshot, carry: Carry) -> Snapshot:
    """Without a residual that a large `carry` lacks, and with a spectrum that it has."""
    arrays = snapshot.arrays

    def is_part(node: Any) -> bool:
        return isinstance(node, DescendState | Spectrum)

    for path, part in jax.tree.leaves_with_path(carry, is_part):
        at = "carry" + jax.tree_util.keystr(path)
        if isinstance(part, DescendState) and part.residual is None:
            arrays = {
                name: x for name, x in arrays.items() if not name.startswith(f"{at}.residual")
            }
        hessian = arrays.get(at.removesuffix("spectrum") + "model.hessian")
        if isinstance(part, Spectrum) and hessian is not None and f"{at}.axes" not in arrays:
            # The widths are not saved. So it waits for each axis to be turned before it uses that.
            axes = np.linalg.eigh(hessian)[1].mT
            unknown = np.full(hessian.shape[:-1], np.inf, hessian.dtype)
            arrays = arrays | named_arrays(**{at: Spectrum._make([axes, unknown])})
    return snapshot._replace(arrays=arrays)


def _restarted(optimizer: Any, params: Params, widths: Params) -> optax.OptState:
    """The optimizer's first state, with these widths unless `optax.chain` hides its settings."""
    usual = optimizer.init(params)
    if not (rules := trees.find(optimizer, _Adaptive)):
        return usual
    (first,), mask = trees.find(usual, AdaptiveState), rules[0].mask
    wanted, own = (
        jnp.concatenate([leaf.ravel().astype(float) for leaf in mask.take(each, params)])
        for each in (widths, first.widths)
    )
    scale = first.scale * jnp.where((wanted > 0) & (own > 0), wanted / own, 1)
    scaled = trees.map_nodes(
        _Adaptive, lambda rule: dataclasses.replace(rule, scale=scale), optimizer
    )
    return trees.map_nodes(
        AdaptiveState, lambda new: new._replace(scale=first.scale), scaled.init(params)
    )


def _reporting(new: AdaptiveState, old: dict[str, jax.Array]) -> AdaptiveState:
    names = ".accuracy.centre", ".accuracy.error", ".accuracy.bias", ".widths"
    centre, error, bias, widths = (_tree(old, name, new.widths) for name in names)
    # The half width was 1.6 z error + bias. This gives the same at 95%, and more above that.
    quantile = normal_quantile(0.95)
    report = new.report._replace(
        reason=old[".accuracy.reason"],
        noise=old[_OLD_NOISE],
        settled=(old[".model.pace.drift"] <= 1) & (old[".model.pace.age"] > 0),
        solution=centre,
        error=jax.tree.map(lambda error, bias: 1.6 * error + bias / quantile, error, bias),
        widths=widths,
    )
    counts = {name: old[f".{name}"] for name in ("count", "failures", "setbacks")}
    state = new._replace(**counts, far=old[".far"] & ~report.settled, report=report)
    return trees.cast_like(state, new)


def _tree(arrays: dict[str, jax.Array], name: str, like: Params) -> Params:
    return jax.tree.map_with_path(lambda at, _: arrays[name + jax.tree_util.keystr(at)], like)
