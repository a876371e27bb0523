"""Imports run downwards only, and importing sajax is light."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "sajax"
LAYERS = [
    *("core", "schedules", "oracles", "estimators", "transforms", "intervals", "methods"),
    *("drivers", "automatic", "problems", "analysis", "plot", "nnx"),
]


def height(name):
    return LAYERS.index(name)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sajax"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_no_module_imports_from_a_higher_layer():
    upwards = [
        (path.relative_to(PACKAGE), part)
        for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
        for part in imported_parts(path)
        if height(part) > height(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upwards == []


def test_importing_loads_no_heavy_library_and_leaves_jax_as_it_was():
    script = """
import os, sys, jax, optax
settings, modules = dict(jax.config.values), set(sys.modules)
import sajax
new = {name.partition(".")[0] for name in set(sys.modules) - modules}
assert not new & {"matplotlib", "orbax", "pandas", "scipy", "tqdm"}, new
assert all(jax.config.values[name] == value for name, value in settings.items())
assert not jax.live_arrays()
os.environ["MPLBACKEND"] = "agg"
assert sajax.plot.slopes(sajax.analysis.Statistic(-1, 0.1, 8, 0)).lines  # It imports Matplotlib.
"""
    subprocess.run([sys.executable, "-c", script], check=True)
