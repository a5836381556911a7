"""Renders a folder's report: one page, in which the user's text is always escaped and nothing is fetched."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jinja2

Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """Lines and marked points, by name, for chart.html to draw."""

    x_title: str
    y_title: str
    lines: Mapping[str, Sequence[Point]]
    x_range: Point
    y_range: Point
    marks: Mapping[str, Point] = field(default_factory=dict)
    has_diagonal: bool = False

    def tick(self, axis: int, share: float) -> float:
        """Returns the value that lies a share of the way along the x axis, 0, or the y axis, 1."""
        low, high = (self.x_range, self.y_range)[axis]
        return low + share * (high - low)

    def placed(self, points: Sequence[Point], width: int, height: int) -> list[Point]:
        """Returns points in pixels, from the top left."""
        (left, right), (bottom, top) = self.x_range, self.y_range
        return [
            (round(width * (x - left) / (right - left or 1), 1), round(height * (top - y) / (top - bottom or 1), 1))
            for x, y in points
        ]


def figure(value: float) -> str:
    """Returns a number to four digits or, if it is large, whole and with its thousands marked."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def render(template: str, **values: object) -> str:
    """Renders a template that extends page.html, and may import others by their path in its package or here."""
    paths = [os.path.dirname(path) for path in (template, __file__)]
    loader = jinja2.FileSystemLoader([*paths, *map(os.path.dirname, paths)])
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format, "figure": figure}
    return environment.get_template(os.path.basename(template)).render(values)
