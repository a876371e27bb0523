"""Both source methods at work: four tables, and four figures in `figures/`."""

from experiments import least_squares, rates, robbins_siegmund, rotation


def main():
    slopes_agree = rates.main()
    for experiment in (least_squares, rotation, robbins_siegmund):
        print()
        experiment.main()
    if not slopes_agree:
        raise SystemExit("A fitted slope is too far from theory: see the first table.")


if __name__ == "__main__":
    main()
