"""Tables in Markdown, printed and kept beside the figures.

`python -m experiments.accuracy.report` copies the latest tables and figures into their page.
"""

import re
import shutil
from pathlib import Path

from experiments import figures

PAGE = Path("docs/benchmarks/accuracy.md")


def table(rows):
    """Markdown, from dictionaries with the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name, *blocks):
    """Print some blocks of text, and write them to `figures/<name>.md`."""
    text = "\n\n".join(blocks) + "\n"
    figures.FOLDER.mkdir(exist_ok=True)
    (path := figures.FOLDER / f"{name}.md").write_text(text)
    print(f"\n{text}\nTable: {path}")


def update_page():
    """Fill what lies between each `<!-- name -->` and `<!-- end -->`, where there is a table."""

    def refill(match):
        path = figures.FOLDER / f"{match[1]}.md"
        return f"<!-- {match[1]} -->\n{path.read_text()}<!-- end -->" if path.exists() else match[0]

    text = re.sub(r"<!-- (accuracy_\w+) -->.*?<!-- end -->", refill, PAGE.read_text(), flags=re.S)
    PAGE.write_text(text)
    for shown in re.findall(r"\(\.\./figures/(\w+\.png)\)", text):
        if (figures.FOLDER / shown).exists():
            shutil.copy(figures.FOLDER / shown, PAGE.parents[1] / "figures")


if __name__ == "__main__":
    update_page()
