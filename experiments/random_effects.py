"""A random-effects model fitted by maximum likelihood, with an MCMC kernel as the oracle's state.

By Fisher's identity, the score is the mean of the complete data's score over the posterior of the
effects. Each step moves NumPyro's HMC once, at the present parameters, and takes that score.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.stats import norm
from numpyro.infer.hmc import hmc

import sajax

NAMES = "intercept", "slope", "log sd of the effects", "log sd of the noise"


def simulate(groups, size=5):
    chance = np.random.default_rng(0)
    x, effects = chance.normal(size=(groups, size)), chance.normal(0, 0.8, (groups, 1))
    return x, 1 + 2 * x + effects + chance.normal(0, 0.6, x.shape)


def fit(x, y, steps, replications=None):
    def energy(theta, effects):
        """Minus the log density of the data and the effects together."""
        means = theta[0] + theta[1] * x + effects[:, None]
        prior = norm.logpdf(effects, 0, jnp.exp(theta[2]))
        return -jnp.sum(prior) - jnp.sum(norm.logpdf(y, means, jnp.exp(theta[3])))

    def potential(theta):
        return lambda effects: energy(theta, effects)

    init, sample = hmc(potential_fn_gen=potential, algo="HMC")

    def score(theta, key, chain):
        # The chain's energy is that of the last parameters.
        value, slope = jax.value_and_grad(potential(theta))(chain.z)
        chain = sample(chain._replace(potential_energy=value, z_grad=slope, rng_key=key), (theta,))
        return jax.grad(energy)(theta, chain.z) / len(y), chain

    start, key = jnp.zeros(4), jax.random.key(0)
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "num_steps": 4}
    chain = init(
        jnp.zeros(len(y)),
        0,
        step_size=0.1,
        model_args=(start,),
        rng_key=key,
        trajectory_length=None,
        **fixed,
    )
    sgd = sajax.robbins_monro(sajax.power_schedule(0.5, 0.6, 10))
    optimizer = optax.chain(optax.clip(1.0), sgd, sajax.confidence(start=steps // 10))
    options = {"steps": steps, "replications": replications, "marks": 0}
    return sajax.run(optimizer, score, start, key, oracle_state=chain, **options)


def reference(x, y):
    import statsmodels.api as sm

    groups = np.repeat(np.arange(len(y)), y.shape[1])
    model = sm.MixedLM(y.ravel(), sm.add_constant(x.ravel()), groups).fit(reml=False, gtol=1e-8)
    return np.r_[model.fe_params, np.log([np.ravel(model.cov_re)[0], model.scale]) / 2]


def main():
    x, y = simulate(groups=60)
    result, exact = fit(x, y, steps=20_000, replications=200), reference(x, y)
    low, high = interval = result.interval()
    covers = ((low <= exact) & (exact <= high))[interval.bounded]
    print(
        "| Parameter | statsmodels | sajax, first run | Its interval | Coverage |\n"
        + "|---" * 5
        + "|"
    )
    for i, name in enumerate(NAMES):
        ends = f"{low[0, i]:.4f} to {high[0, i]:.4f}"
        cells = name, f"{exact[i]:.4f}", f"{result.solution[0, i]:.4f}", ends
        print(f"| {' | '.join(cells)} | {covers[:, i].mean():.1%} |")
    print(interval.message)


if __name__ == "__main__":
    main()
