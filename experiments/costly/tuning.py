"""Tuning a support vector machine on principal components, beside Optuna's default sampler.

`C` and `gamma` have logarithmic scales, and the number of components is whole. A call is the error
of a 3-fold cross-validation, whose folds its seed chooses. Both tuners get the same start and
bounds, and an answer is scored on folds that neither has seen.

Run it as `python -m experiments.costly.tuning`. It needs Optuna.
"""

import argparse

import numpy as np
import optuna
import sklearn
from sklearn import datasets
from sklearn.svm import SVC

import sajax
from experiments.accuracy import report

BUDGETS = (60, 150)
START = {"C": 1.0, "gamma": 1.0, "components": 4}
SCORING_SEEDS = range(2**31, 2**31 + 8)
DATA = {
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}
MOST_ROWS = 360


def objective(load):
    """The error in per cent as a simulator, and its bounds."""
    features, labels = load(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(labels))[:MOST_ROWS]
    features, labels = features[rows] - features[rows].mean(0), labels[rows]
    features /= np.maximum(features.std(0), 1e-9)
    components = features @ np.linalg.svd(features, full_matrices=False)[2].T

    def error(x, seed):
        folds, wrong = np.random.default_rng(seed).permutation(len(labels)) % 3, 0
        kept = components[:, : x["components"]]
        for test in (folds == fold for fold in range(3)):
            model = SVC(C=x["C"], gamma=x["gamma"]).fit(kept[~test], labels[~test])
            wrong += np.sum(model.predict(kept[test]) != labels[test])
        return 100 * wrong / len(labels)

    most = min(features.shape[1], 40)
    return error, {"C": (1e-2, 1e4), "gamma": (1e-5, 1e1), "components": (1, most)}


def with_sajax(error, bounds, seed):
    options = {"log": ["C", "gamma"], "integer": ["components"], "progress": False}
    return [
        sajax.minimize_external(error, START, seed, budget, bounds, **options).solution
        for budget in BUDGETS
    ]


def with_optuna(error, bounds, seed):
    rng = np.random.default_rng(seed)

    def trial(each):
        x = {name: each.suggest_float(name, *bounds[name], log=True) for name in ("C", "gamma")}
        x["components"] = each.suggest_int("components", *bounds["components"])
        return error(x, rng.integers(2**31))

    study, answers = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), []
    study.enqueue_trial(START)
    for budget in BUDGETS:
        study.optimize(trial, budget - len(study.trials))
        answers.append(study.best_params)
    return answers


def scores(tuner, load, seeds):
    """For each seed and budget, the error of the tuner's answer."""
    error, bounds = objective(load)
    return np.array([[score(error, x) for x in tuner(error, bounds, s)] for s in range(seeds)])


def score(error, x):
    return np.mean([error(x, seed) for seed in SCORING_SEEDS])


def main(seeds):
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    rows = []
    for name, load in DATA.items():
        found = {
            "sajax": scores(with_sajax, load, seeds),
            "Optuna": scores(with_optuna, load, seeds),
        }
        first = score(objective(load)[0], START)
        for i, budget in enumerate(BUDGETS):
            means = {
                tuner: f"{each[:, i].mean():.2f} ± {each[:, i].std(ddof=1) / seeds**0.5:.2f}"
                for tuner, each in found.items()
            }
            rows.append({"Data": name, "Calls": budget, "Start": f"{first:.1f}", **means})
    report.publish("costly_tuning", report.table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    main(parser.parse_args().seeds)
