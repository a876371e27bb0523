"""Write docs/api.md from the docstrings: `python -m docs.build_api`."""

import enum
import inspect
import re
from pathlib import Path

import sajax

PAGE = Path(__file__).with_name("api.md")
HEAD = "# API reference\n\nBuilt from the docstrings by `make api`.\n"
# Each name goes under the first heading that has a prefix of its module.
SECTIONS = {
    "No tuning": ("sajax.minimize", "sajax.methods.adaptive"),
    "Drivers": ("sajax.drivers",),
    "Methods": ("sajax.methods",),
    "Estimators": ("sajax.estimators",),
    "Chain members and averages": ("sajax.transforms",),
    "Confidence intervals": ("sajax.intervals",),
    "Oracles, schedules and status": ("sajax.oracles", "sajax.schedules", "sajax.core.health"),
    "Problems": ("sajax.problems",),
    "Analysis": ("sajax.analysis",),
    "Plots": ("sajax.plot",),
    "Writing a method": ("sajax",),
}


def public_objects():
    """Each public object once, under its shortest name."""
    found = {}
    modules = [value for name in sajax.__all__ if inspect.ismodule(value := getattr(sajax, name))]
    for module in [sajax, *modules]:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                found.setdefault(value, f"{module.__name__}.{name}")
    return found


def call_form(name, function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def markdown(value):
    """A Google-style docstring, with its entries as lists and its example as a block."""
    text, prompt, example = inspect.getdoc(value).partition(">>> ")
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"*\1*\n\n", text, flags=re.M)
    text = re.sub(r"^    (\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^ {4,}", "  ", text, flags=re.M).strip()
    return text + (f"\n\n```pycon\n{prompt}{example}\n```" if prompt else "")


def members(cls):
    if issubclass(cls, enum.Enum):
        return [f"- `{member.name}` = {member.value}: {member!s}" for member in cls]
    lines = []
    for name, member in vars(cls).items():
        is_member = inspect.isfunction(member) or isinstance(member, property)
        if is_member and member.__doc__ and not name.startswith("_"):
            title = name if isinstance(member, property) else call_form(name, member)
            lines.append(f"\n**`.{title}`**: {markdown(member)}")
    return lines


def entry(value, name):
    if inspect.isclass(value):
        built_by_users = "Args:" in value.__doc__
        head = f"```text\n{call_form(name, value)}\n```\n\n" if built_by_users else ""
        return "\n".join([f"### `{name}`\n\n{head}{markdown(value)}\n", *members(value)]).strip()
    return f"### `{name}`\n\n```text\n{call_form(name, value)}\n```\n\n{markdown(value)}"


def page():
    entries = {heading: [] for heading in SECTIONS}
    for value, name in sorted(public_objects().items(), key=lambda item: item[1].lower()):
        heading = next(h for h, starts in SECTIONS.items() if value.__module__.startswith(starts))
        entries[heading].append(entry(value, name))
    parts = [f"## {heading}\n\n" + "\n\n".join(texts) for heading, texts in entries.items()]
    return HEAD + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
