"""The templates beside this file, in which every value is escaped."""

import base64
from typing import Any

import jinja2


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def measure_label(name: str) -> str:
    special = {"cauc": "cAUC", "medr": "MedR"}
    return special.get(name) or (
        name.capitalize() if name.startswith(("recall", "precision")) else name.upper()
    )


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"measure": measure_label, "counted": _counted}
    return environment.get_template(template).render(values)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
