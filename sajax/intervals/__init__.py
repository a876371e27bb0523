"""Confidence intervals for the solution, from one run."""
