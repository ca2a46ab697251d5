"""Filling the templates. Every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from rich.filesize import decimal

from ...stages.engine.durations import duration
from . import templates
from .tables import percent, span


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(templates.__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, span=span, bytes=decimal, duration=duration)
    return environment.get_template(template).render(values)
