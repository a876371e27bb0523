"""Rounds of observations at one point each, and the move from one to the next.

A round ends early if its mean is more than noise. Then the zero is still far off, and all that was
pooled is dropped. Otherwise the round joins the pool, and the next is longer. The estimate is one
Newton step from the pool's mean point, by its mean observation. To first order that is the exact
solution of the pooled equations, which no method can beat.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from sajax.core.coordinates import Limits
from sajax.core.vectors import ratio
from sajax.methods.roots import constants
from sajax.methods.roots.candidate import Candidate
from sajax.methods.roots.differences import Differences
from sajax.methods.roots.frame import DifferenceFrame, resolution
from sajax.methods.roots.jacobian import Inverse, Slopes
from sajax.methods.roots.line import Line, LineOrigin
from sajax.methods.roots.metric import Metric
from sajax.methods.roots.moments import Batches, Moments, invert_upper, row_lengths
from sajax.methods.roots.pool import Pool
from sajax.methods.roots.report import NewtonReport
from sajax.methods.roots.step import Step, held_at_bounds
from sajax.methods.roots.verdict import Verdict

where = optax.tree.where


class Tally(NamedTuple):
    """Some steps, how many of them took differences, and the Jacobians that those gave."""

    steps: jax.Array
    probed: jax.Array
    slopes: Slopes

    @classmethod
    def empty(cls, x: jax.Array) -> "Tally":
        zero = jnp.zeros((), x.dtype)
        return cls(zero, zero, Slopes.empty(x))


class Hints(NamedTuple):
    """What one step's model tells the next step.

    Attributes:
        floor: A scale for each equation that has no noise: how far it moves with the others.
        guess: The part of the Jacobian that came from the noise's covariance.
        error: The Jacobian's relative error.
        waiting: Whether the operator is not 0, and a move awaits more differences.
        lost: Whether no slope that was seen accounts for it.
    """

    floor: jax.Array
    guess: jax.Array
    error: jax.Array
    waiting: jax.Array
    lost: jax.Array


class NewtonSearch(NamedTuple):
    """All that the method remembers.

    Attributes:
        steps: How many were taken.
        turn: How many Jacobians were measured.
        round: The steps of this round, and `here` what they observed.
        earlier: Those of the rounds in the `pool`.
        candidate: The observation whose key the next differences may repeat.
        line: The move that led to this round's point.
        side: For each coordinate, -1 or 1 if its lower or upper bound holds it, and else 0.
        least: The fewest observations that this round may have.
        last: Those of the round before.
        descends: Whether all steps far from the zero are natural gradients. Those go down any
            loss, where Newton's may go up one that is not convex.
    """

    steps: jax.Array
    turn: jax.Array
    round: Tally
    earlier: Tally
    here: Moments
    pool: Pool
    batches: Batches
    frame: DifferenceFrame
    candidate: Candidate
    line: Line
    hints: Hints
    side: jax.Array
    least: jax.Array
    last: jax.Array
    descends: jax.Array

    @classmethod
    def start(
        cls, x: jax.Array, limits: Limits, descends: jax.Array | bool = False
    ) -> "NewtonSearch":
        zero, zeros, yes = jnp.zeros((), x.dtype), jnp.zeros_like(x), jnp.array(True)
        return cls(
            steps=zero,
            turn=jnp.zeros((), jnp.int32),
            round=Tally.empty(x),
            earlier=Tally.empty(x),
            here=Moments.empty(x),
            pool=Pool.empty(x),
            batches=Batches.empty(x),
            frame=DifferenceFrame.start(x, limits),
            candidate=Candidate.none(x),
            line=Line.start(LineOrigin(x, zeros, zero, zeros, zeros, ~yes), zeros, zero),
            hints=Hints(zeros, jnp.diag(zeros), zero, yes, yes),
            side=(limits.lower == limits.upper).astype(x.dtype),
            least=zero,
            last=zero,
            descends=jnp.asarray(descends),
        )

    @property
    def wants_differences(self) -> jax.Array:
        """Whether the next step should spend half of its calls on them."""
        share = 2 * jnp.clip(self.hints.error, *constants.SHARE)
        is_due = self.earlier.probed + self.round.probed <= share * self.pooled_steps
        is_due |= self.frame.bends.gaps.look_bent.any() & (self.pool.moments.count > 0)
        on_trial = (self.line.trials > 0) & (self.round.steps == 0)
        return ~on_trial & (is_due | self.hints.waiting | (self.round.slopes.weight < 2))

    @property
    def pooled_steps(self) -> jax.Array:
        return self.earlier.steps + self.round.steps

    def advance(
        self,
        x: jax.Array,
        values: jax.Array,
        streams: jax.Array,
        plain: jax.Array,
        differences: Differences,
        limits: Limits,
        key: jax.Array,
    ) -> tuple["NewtonSearch", jax.Array, NewtonReport, jax.Array]:
        """Take in a step's `values`, of which the `plain` ones are independent and at `x`.

        Returns:
            The search, its next point, its report, and whether it has found a zero.
        """
        valid, free = plain & jnp.isfinite(values).all(1), self.side == 0
        search = self._observed(x, values, valid)
        here, pool = search.here, self.pool.moments
        pooled = pool.merge(here)
        metric = Metric.of(pooled, here.mean, self.hints.floor, free)
        probed = self.wants_differences & jnp.isfinite(differences.base).all()
        search = where(probed, search._probed(differences, metric, x, limits), search)

        base = held_at_bounds(x, self.side, limits)
        off_bounds = (jnp.abs(base - x) > self.frame.widths).any()
        verdict = Verdict.of(here, pool, pooled, search.batches, metric, free, off_bounds)
        distance, curvature = self.line.at * self.line.length, search.frame.bends.curvature
        slopes = search.earlier.slopes.followed_by(search.round.slopes, distance, curvature)
        basis = search.frame.basis(free)
        # Near the zero, noise alone should not carry a flat direction beyond the reach.
        damping = 1 / (constants.REACH**2 * jnp.maximum(pooled.count, 1))
        damping = jnp.where(verdict.is_far, 1e-10, damping)
        inverse = Inverse.of(slopes, metric, basis, pooled, damping, self.descends & verdict.is_far)
        seen = where(verdict.stands_alone, here, pooled)
        step = Step.of(
            seen, inverse, basis, base, self.side, limits, ~verdict.is_far & ~inverse.is_rough
        )
        share = search.pooled_steps / search.steps
        report = NewtonReport.of(step, inverse, pooled, metric, search.batches, limits, share)

        explained = metric.square(step.remainder) < verdict.square / 2
        ready = explained & (slopes.weight >= jnp.where(inverse.error < 0.1, 2, constants.GROUPS))
        is_sure = ~inverse.is_rough | inverse.shrinkage.supported
        ready &= is_sure
        wander = (
            row_lengths(step.weights @ pooled.noise.T) + jnp.abs(x - self.line.origin.point) / 8
        )
        rounding = jnp.maximum(resolution(x, limits) / 8, constants.EXACT * jnp.abs(x))
        rounding *= jnp.sqrt(here.count)
        # Slopes that were seen elsewhere must not excuse an equation that is flat here.
        is_flat = (search.round.slopes.weight > 0) & ~search.round.slopes.size.any(1)
        listens = verdict.is_far & search._is_deaf(slopes, free)
        hints = Hints(
            floor=jnp.where(is_flat, 0, jnp.abs(inverse.jacobian) @ (wander / 10 + rounding)),
            guess=jnp.where(listens, 0, inverse.guess),
            error=inverse.error,
            waiting=listens | (verdict.is_far & ~ready),
            lost=listens | (verdict.is_far & ~explained) | ~inverse.jacobian.any(),
        )
        ends = ~listens & search._ends(verdict, ready, is_sure, (step.side == self.side).all())
        search = search._replace(hints=hints, side=step.side)
        moved = search._next_round(verdict, seen, slopes, metric, inverse, step)

        ahead = self.line.point(stretch=1.25)
        line, redirected = self.line.judge(
            here,
            failing=2 * jnp.sum(valid) < jnp.sum(plain),
            blocked=(free & (limits.clip(ahead) != ahead)).any(),
            steps=search.round.steps,
        )
        search = where(redirected, self._redirected(line), where(ends, moved, search))
        candidate = where(self.wants_differences, self.candidate.next(), self.candidate)
        whitened = (values - here.mean[None]) @ metric.whiten.T
        search = search._replace(candidate=candidate.after(whitened, streams, valid, key))
        point = jnp.where(redirected | ends, limits.clip(search.line.point()), x)
        solution = jnp.where(verdict.is_far, x, step.target)
        report = report._replace(solution=jnp.where(redirected, line.origin.point, solution))
        found = ~verdict.is_far & (search.pooled_steps >= constants.SETTLED[0] * search.steps)
        found &= (pooled.count > 0) & (inverse.unheard < constants.STALLED[1])
        # A bound that holds an equation of the other sign may be a dead end, and no solution.
        dead_end = (step.stiffness < 0) & (report.slack > 3 * report.errors)
        return search, point, report, found & ~dead_end.any()

    def _observed(self, x: jax.Array, values: jax.Array, valid: jax.Array) -> "NewtonSearch":
        round = self.round._replace(
            steps=self.round.steps + 1,
            probed=self.round.probed + self.wants_differences.astype(x.dtype),
        )
        batches = self.batches.observe(values, valid, length=jnp.sqrt(self.pool.moments.count))
        here = self.here.observe(x, values, valid)
        return self._replace(steps=self.steps + 1, round=round, here=here, batches=batches)

    def _probed(
        self, seen: Differences, metric: Metric, x: jax.Array, limits: Limits
    ) -> "NewtonSearch":
        jacobian, slopes = seen.jacobian(), self.round.slopes
        at_wall = self.frame.at_wall(seen, metric, resolution(x, limits))
        usable = ~at_wall.any() & jnp.isfinite(jacobian).all()
        new = Slopes.one(jacobian, self.turn).faded(seen.weight)
        slopes = where(usable, slopes.merge(new), slopes)
        frame = self.frame.after(seen, metric, self.hints.guess, self.hints.lost, x, limits)
        was_bent = (frame.bends.ceilings < self.frame.bends.ceilings).any()
        kept = jnp.where(was_bent, constants.BIASED, jnp.ones_like(self.steps))
        return self._replace(
            turn=self.turn + usable.astype(jnp.int32),
            round=self.round._replace(slopes=slopes.faded(kept)),
            earlier=self.earlier._replace(slopes=self.earlier.slopes.faded(kept)),
            frame=frame,
        )

    def _is_deaf(self, slopes: Slopes, free: jax.Array) -> jax.Array:
        """Whether an equation that is clearly not 0 has yet to answer any probe.

        Then some width is far too narrow, and a move would throw the other coordinates away.
        """
        here, was_met = self.here, self.frame.responses.base.any(1)
        is_off = jnp.abs(here.mean) * jnp.sqrt(here.count) > 3 * row_lengths(here.noise.T)
        is_deaf = free & is_off & was_met & ~slopes.size.any(1)
        return is_deaf.any() & (self.turn < constants.LISTENING)

    def _ends(
        self, verdict: Verdict, ready: jax.Array, is_sure: jax.Array, same_bounds: jax.Array
    ) -> jax.Array:
        count, (shortest, growth) = self.here.count, constants.ROUND
        fewest = jnp.maximum(shortest * self.steps, 2)
        patience = jnp.where(verdict.is_far & ~is_sure & ~self.hints.lost, 6, 2) * verdict.threshold
        is_full = count >= jnp.maximum(growth * self.pool.moments.count, patience)
        is_due = (is_full | (verdict.is_far & ready)) & (count >= self.least)
        # The bounds that hold may cycle, so they are waited for only so long.
        may_end = self.round.steps >= jnp.where(same_bounds, fewest, 4 * fewest)
        return is_due & may_end & (self.round.slopes.weight > 0)

    def _next_round(
        self,
        verdict: Verdict,
        seen: Moments,
        slopes: Slopes,
        metric: Metric,
        inverse: Inverse,
        step: Step,
    ) -> "NewtonSearch":
        count, free = self.here.count, step.weights.any(1)
        in_widths = invert_upper(self.frame.directions) / self.frame.tried[:, None]
        # Noise alone spans many widths of a rare feature, and that must not pass for distance.
        scatter = jnp.median(row_lengths(in_widths @ step.weights @ seen.noise.T))
        unit = jnp.minimum(ratio(2.0, scatter, 1.0), constants.RESPONSE)

        def squared_distance(point: jax.Array) -> jax.Array:
            # The widths tell of a plateau, across which the Jacobian sees no distance.
            widths = unit * in_widths @ (gap := point - step.target)
            return jnp.maximum(metric.square(inverse.jacobian @ gap), jnp.sum(widths**2))

        empty = Pool.empty(step.base)
        pool = where(verdict.is_quieter, empty, self.pool).add(self.here, squared_distance)
        pool = where(verdict.is_far, empty, pool)
        kept = jnp.minimum(ratio(pool.moments.count, self.pool.moments.count + count), 1)
        steps, probed = kept * self.pooled_steps, kept * (self.earlier.probed + self.round.probed)
        move = step.target - step.base
        weights = jnp.where(inverse.is_rough, move, metric.whiten @ step.residual @ metric.whiten)
        origin = LineOrigin.of(step.base, step.residual, weights, seen, verdict.is_far)
        return self._replace(
            round=Tally.empty(move),
            earlier=Tally(steps, probed, slopes),
            here=Moments.empty(move),
            pool=pool,
            batches=self.batches.next_round(keep=~verdict.stands_alone & (kept > 0.5)),
            frame=self.frame.turned(inverse.root, free, kept),
            line=Line.start(origin, move, step.length),
            least=jnp.where(verdict.is_far, 0, (1 + constants.ROUND[1]) * count * (1 - kept)),
            last=count,
        )

    def _redirected(self, line: Line) -> "NewtonSearch":
        """At the line's next point. If that is its origin, a longer round must find a better."""
        return self._replace(
            steps=self.steps + 1,
            round=Tally.empty(line.move),
            here=Moments.empty(line.move),
            batches=self.batches.next_round(keep=jnp.array(False)),
            # If the sign changes within a width, that width is too wide.
            frame=where(line.sharp & (line.bracket < 1), self.frame.halved(), self.frame),
            line=line,
            hints=self.hints._replace(waiting=jnp.array(False)),
            least=jnp.where(line.at == 0, 2 * self.last, self.least),
        )
