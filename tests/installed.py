"""Install sajax outside the checkout, as users do, and run the README's example: `make package`."""

import json
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
SHIPS_TYPES = (
    "import sajax, pathlib; assert pathlib.Path(sajax.__file__).with_name('py.typed').exists()"
)
JAX_VERSION = "import jax; print(jax.__version__)"


def main(folder):
    def python(*args):
        command = [folder / "env" / "bin" / "python", *args]
        return subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def check(source):
        example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[
            1
        ]
        python("-c", SHIPS_TYPES)
        print(f"From {source}:\n{python('-c', example)}")

    subprocess.run([sys.executable, "-m", "build", "-q", "--wheel", "-o", folder, ROOT], check=True)
    venv.create(folder / "env", with_pip=True)
    python("-m", "pip", "install", "--quiet", *folder.glob("*.whl"))
    check("a wheel")

    # A notebook's install line, with a git URL as its source, must leave the JAX that it finds.
    python("-m", "pip", "uninstall", "--quiet", "--yes", "sajax-optim")
    notebook = json.loads(min((ROOT / "notebooks").glob("*.ipynb")).read_text("utf-8"))
    line = re.search(r"%pip (.*)", "".join(notebook["cells"][1]["source"]))[1]
    before = python("-c", JAX_VERSION)
    python("-m", "pip", *line.replace("..", f"git+{ROOT.as_uri()}").split())
    assert python("-c", JAX_VERSION) == before
    check("a git URL")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
