"""What the user has said of the parameters and the objective, and the method that suits it."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from sajax.automatic.tailoring import settings
from sajax.automatic.tailoring.evidence import Evidence, as_evaluations
from sajax.automatic.tailoring.queue import Pipeline
from sajax.automatic.tailoring.transform import Tailored
from sajax.automatic.tailoring.units import Units, free_entries, whole_leaves
from sajax.core import trees
from sajax.core.bounds import Box
from sajax.core.coordinates import FreeCoordinates
from sajax.core.labels import Labels
from sajax.core.masks import Mask, as_mask
from sajax.core.types import Params, Transform, as_transform
from sajax.drivers.checkpoint.identity import digest
from sajax.methods.adaptive.method import _Adaptive


class ProblemSpec(NamedTuple):
    """The options, checked. Build it with `of`.

    Attributes:
        start: The parameters, whole where they must be.
        sign: -1 for a maximum, and else 1.
        units: Those of the free coordinates.
        is_plain: Whether the method can take it as it is.
        observed: The flattened points of earlier evaluations, and their values.
    """

    start: Params
    box: Box | None
    mask: Mask
    sign: int
    units: Units
    is_plain: bool
    observed: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(
        cls,
        x0: Any,
        start: Params,
        box: Box | None,
        mask: Any = None,
        scale: Any = None,
        log: Any = False,
        integer: Any = False,
        maximize: bool = False,
        observed: Any = None,
    ) -> "ProblemSpec":
        if not isinstance(maximize, bool | np.bool_):
            raise TypeError(f"`maximize` must be True or False, got {maximize!r}.")
        mask = as_mask(mask)
        units = Units.of(x0, start, box, mask, scale, log, integer)
        if box is not None:
            box.check_start(start)
        if units.integer.any():
            free = FreeCoordinates(start, mask, None)
            start = free.point(units.allowed(free.vector))
        none = np.zeros((0, trees.size(start))), np.zeros(0)
        observed = none if observed is None else as_evaluations(observed, x0, start)
        is_special = units.log.any() or units.integer.any() or maximize or len(observed[1])
        is_plain = scale is None and not is_special
        return cls(start, box, mask, -1 if maximize else 1, units, is_plain, observed)

    @property
    def whole_leaves(self) -> list[bool]:
        return whole_leaves(self.units, self.mask, self.start)

    def identity(self) -> dict[str, str]:
        """The options under their own names, for a refusal to quote."""
        units, given = self.units, len(self.observed[1])
        options = {name: getattr(units, name) for name in ("log", "integer", "scale")}
        words = {name: str(x.tolist()) if x.size < 10 else digest(x) for name, x in options.items()}
        words["maximize"] = str(self.sign < 0)
        words["observed"] = f"{given} values ({digest(self.observed)})" if given else "None"
        return {f"problem.{name}": text for name, text in words.items()}

    def method(self, pipeline: Pipeline = Pipeline()) -> Transform:  # noqa: B008
        if self.is_plain and pipeline == Pipeline():
            return as_transform(_Adaptive(self.box, self.mask, None))
        name = np.array(zlib.crc32(digest(self.observed).encode()), np.uint32)
        rule = Tailored(self.box, self.units, np.float32(self.sign), name, self.mask, pipeline)
        evidence = self.evidence(*self.observed)
        return Transform(Partial(Tailored.init, rule, evidence), Partial(Tailored.update, rule))

    def evidence(self, rows: np.ndarray, values: np.ndarray) -> Evidence | None:
        """What the model can use: finite values at points that the search itself might try."""
        if not len(values):
            return None
        faults = self._faults(rows)
        usable = np.isfinite(values) & ~np.any(list(faults.values()), axis=(0, 2))
        x = rows[:, free_entries(self.mask, self.start)]
        return Evidence.of(x[usable], values[usable]) if usable.any() else None

    def check_points(self, rows: np.ndarray, labels: Labels | None) -> None:
        """Refuse, by the parameter's name, a point at which the search would never call."""
        broken = self._for_all(self.units.integer, False) & (rows != np.round(rows))
        for fault, holds in (self._faults(rows) | {"is an `integer`": broken}).items():
            for row, column in np.argwhere(holds):
                name, entry = settings.names(self.start, labels)[column], rows[row, column]
                raise ValueError(f"The parameter `{name}` {fault}, so it cannot be {entry}.")

    def _faults(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each thing that keeps a point out of the model, the entries of which it is true."""
        lower, upper = map(self._for_all, self.units.exact, (-np.inf, np.inf))
        has_moved = rows != settings.flat(self.start, self.start, "params")
        return {
            "has a `log` scale": self._for_all(self.units.log, False) & (rows <= 0),
            "has `bounds`": (rows < lower) | (rows > upper),
            "is frozen by `mask`": has_moved & ~free_entries(self.mask, self.start),
        }

    def _for_all(self, of_free: Any, otherwise: Any) -> np.ndarray:
        """A setting of the free coordinates, with an entry for each frozen one too."""
        vector = np.full(trees.size(self.start), otherwise)
        vector[free_entries(self.mask, self.start)] = of_free
        return vector
