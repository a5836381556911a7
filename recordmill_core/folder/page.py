"""Renders a folder's report: one page, in which the user's text is always escaped and nothing is fetched."""

import os

import jinja2


def render(template: str, **values: object) -> str:
    """Renders a template file, which extends page.html."""
    loader = jinja2.FileSystemLoader([os.path.dirname(template), os.path.dirname(__file__)])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format, "figure": "{:.4g}".format}
    return environment.get_template(os.path.basename(template)).render(values)
