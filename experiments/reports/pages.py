"""Filling the templates. Every value is escaped."""

import base64
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL.Image import Image
from rich.filesize import decimal

from ...pipeline.drawing import jpeg_bytes
from ...stages.engine.durations import duration
from . import templates
from .class_sizes import FEWEST_IMAGES
from .tables import percent, span, verdict

Files = dict[str, str | bytes]  # by path within a report's folder


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader(templates.__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, span=span, verdict=verdict)
    environment.filters.update(bytes=decimal, duration=duration, breakable=_breakable)
    environment.globals["fewest_images"] = FEWEST_IMAGES
    return environment.get_template(template).render(values)


def jpeg_uri(picture: Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg_bytes(picture, quality=80)).decode()


def _breakable(name: str) -> Markup:
    """A setting or a path may wrap between its parts, but not within a word or a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[=@/,])|(?<=[a-z]\.)(?=[a-z])", name))
