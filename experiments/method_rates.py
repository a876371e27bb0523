"""Each method's mean squared error falls with the observations at the rate that theory gives."""

import argparse

import jax
import numpy as np

import sajax
from experiments import figures
from sajax import analysis, problems
from sajax import power_schedule as power
from sajax.problems.objectives import centred, skewed


def paired(directions, stencil, step_size, width):
    estimator = sajax.finite_difference(directions, stencil, width)
    return sajax.zeroth_order(estimator, sajax.descend(step_size))


def value_cases():
    """Name, method, oracle, start, solution, and the slope in theory."""
    problem, eta, signs = centred(skewed, 2, 0, sigma=0.1), power(2.0, 1.0, 5), sajax.random_signs()
    narrowing, slower = power(1.0, 1 / 6), power(1.0, 1 / 10)
    half = power(0.5, 1 / 6)  # Second-order probes reach two widths.
    methods = {
        "one-sided": (
            paired(sajax.coordinates(), sajax.one_sided(), eta, power(1.0, 1 / 4)),
            1 / 2,
        ),
        "kiefer_wolfowitz": (sajax.kiefer_wolfowitz(eta, narrowing), 2 / 3),
        "spsa": (sajax.spsa(eta, narrowing), 2 / 3),
        "second_order_spsa": (sajax.second_order_spsa(power(10.0, 1.0, 40), half), 2 / 3),
        "signs, Fabian's 2 pairs": (paired(signs, sajax.fabian_design(2), eta, slower), 4 / 5),
        "sphere, kernel 3": (paired(sajax.sphere(), sajax.smoothing_kernel(3), eta, slower), 4 / 5),
    }
    for name, (method, rate) in methods.items():
        yield name, method, problem.value, problem.x0, problem.solution, -rate


def operator_cases():
    fit, game = problems.basis_regression(), problems.rotation()
    eta, slow, large = power(2.0, 1.0, 10), power(0.5, 0.7), power(100.0, 1.0)
    truncated = sajax.chain(sajax.robbins_monro(large), sajax.expanding_truncations(1.0))
    methods = {
        "robbins_monro": sajax.robbins_monro(eta),
        "polyak_ruppert, uniform": sajax.polyak_ruppert(slow, "uniform"),
        "tail_average": sajax.chain(sajax.robbins_monro(slow), sajax.tail_average()),
        "polynomial_average": sajax.chain(sajax.robbins_monro(slow), sajax.polynomial_average()),
        "kesten": sajax.kesten(eta),
        "expanding_truncations": truncated,
        "implicit_least_squares": sajax.implicit_least_squares(large),
        "implicit_sgd": sajax.implicit_sgd(eta),
    }
    for name, method in methods.items():
        yield name, method, fit.operator, fit.x0, fit.solution, -1
    # The Hessian is the identity, so the lasso's solution is the plain one, shrunk.
    sparse = fit.solution - np.clip(fit.solution, -0.3, 0.3)
    lasso = sajax.proximal_gradient(eta, sajax.prox_l1(0.3))
    yield "proximal_gradient", lasso, fit.operator, fit.x0, sparse, -1
    for name, gamma, slope in [("equal", None, 0), ("double", power(1.0, 1 / 3), -1 / 3)]:
        method = sajax.extragradient(power(1.0, 2 / 3), gamma)
        yield f"extragradient, {name} steps", method, game.operator, game.x0, game.solution, slope


def conditioning(replications):
    """Median regret on a quadratic with condition number 1,000. SPSA gets its best gain."""
    problem = problems.suite()["ellipsoid-10"]

    def regret(method, budget):
        options = {"budget": budget, "replications": replications, "marks": 0, "progress": False}
        result = sajax.run(method, problem.value, problem.x0, jax.random.key(0), **options)
        return np.median(np.where(result.ok, problem.regret(result.solution), np.inf))

    print(f"\n{'ellipsoid-10, budget':30}{'best spsa':>12}{'second order':>14}")
    for budget in (2000, 20_000):
        gains = (sajax.spall_gains(a, 2.0, budget // 2) for a in np.geomspace(1e-3, 0.1, 21))
        first = min(regret(sajax.spsa(*each), budget) for each in gains)
        second = regret(sajax.second_order_spsa(power(10.0, 1.0, 200), power(1.0, 0.101)), budget)
        print(f"{budget:<30,}{first:12.2g}{second:14.2g}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=100_000)
    parser.add_argument("--replications", type=int, default=128)
    options = vars(parser.parse_args(argv))
    print(f"{'method':30}{'slope':>18}{'theory':>8}{'last MSE':>10}")
    with figures.figure("method_rates", columns=2, panel=(5.0, 4.2)) as panels:
        groups = {"From values": value_cases(), "From operators": operator_cases()}
        for axes, (title, cases) in zip(panels, groups.items(), strict=True):
            for i, (name, method, oracle, x0, solution, theory) in enumerate(cases):
                result = sajax.run(method, oracle, x0, jax.random.key(0), progress=False, **options)
                curve = analysis.error_curve(result, solution)
                slope = curve.slope(start=options["budget"] / 32)
                print(f"{name:30}{slope!r:>18}{theory:8.2f}{curve.mean[-1]:10.1e}", flush=True)
                shown, style = curve.observations >= 1000, "-" if i < len(figures.COLORS) else "--"
                axes.loglog(curve.observations[shown], curve.mean[shown], style, label=name)
            axes.set(title=title, xlabel="observations", ylabel="mean squared error")
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    conditioning(min(options["replications"], 16))


if __name__ == "__main__":
    main()
