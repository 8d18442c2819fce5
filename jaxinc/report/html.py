"""Rendering of HTML templates. All values are escaped, and images are embedded as data URLs."""

import base64
from typing import Any, NamedTuple

import jinja2

import jaxinc
from jaxinc.report import files
from jaxinc.utils import text


class Plot(NamedTuple):
    """An encoded figure, with the text displayed above it."""

    title: str
    caption: str
    svg: bytes


def render_template(template: str, **values: Any) -> str:
    """Render the file `template` in the templates directory, with `values` as its variables."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxinc.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_unprintable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "format_count": text.format_count,
    }
    page = environment.get_template(template)
    return page.render(marker=files.GENERATED_MARKER, version=jaxinc.__version__, **values)


def _escape_unprintable(value: Any) -> Any:
    # A macro's output is a subclass of str, and is escaped already.
    return text.escape_unprintable(value) if type(value) is str else value
