"""The manual's code runs, its links lead somewhere, and its reference is whole."""

import importlib.util
import inspect
import operator
import re
from pathlib import Path

import pytest

import sajax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Blocks that need a peer run only where it is installed.
PEER_MODULES = {"simoptlib": "simopt", "qiskit-algorithms": "qiskit_algorithms"}


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), flags=re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, lenient, tmp_path, monkeypatch):
    if "import nnx" in "".join(blocks(page)):
        pytest.importorskip("flax.nnx", exc_type=ImportError)  # It can lag behind the newest JAX.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "__main__"}
    for block in blocks(page):
        needs = re.match(r"# needs: (\S+)", block)
        if not needs or importlib.util.find_spec(PEER_MODULES[needs[1]]):
            exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_objects(module=sajax):
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from public_objects(value)
        else:
            yield f"{module.__name__}.{name}", value


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    listed = [operator.attrgetter(name)(sajax) for name in re.findall(r"^   ([\w.]+)$", page, re.M)]
    assert [name for name, value in public_objects() if value not in listed] == []
