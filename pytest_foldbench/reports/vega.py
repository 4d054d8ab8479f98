"""The chart model, its conversion to Vega-Lite, and rendering with vl-convert, which needs no browser or network.

User-supplied text enters a spec only as data. Lines are identified by index, and the legend looks up their names.
"""

import colorsys
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.messages import escape_controls
from ..core.result import Result
from ..io.downloads import get_cache_directory
from ..io.outputs import validate_suffix, write_files_atomically

Spec = dict[str, Any]

FIGURE_SUFFIXES = (".svg", ".pdf", ".png")
_PNG_DOTS_PER_INCH = 600
_COLUMN_WIDTH_MM, _PAGE_WIDTH_MM = 85, 178
GREY = "#8c8c8c"
# Legible on a white and on a dark background. Adjacent colors differ in lightness.
_COLORS = ("#1f6fc4", "#e69f00", "#009e73", "#d0402b", "#b48ae8", "#8c6239", "#3fbfe0", "#d4559f", "#8a9a1b")
# Dash patterns distinguish the lines in grayscale. The unit is the stroke width.
_DASHES = ((1, 0), (4, 1.5), (1, 1.2), (6, 1.5, 1, 1.5), (2.5, 2.5), (9, 2), (4, 1.2, 1, 1.2, 1, 1.2))
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-right", "triangle-left")


class LineStyle(NamedTuple):
    color: str
    dashes: tuple[float, ...] = _DASHES[0]
    shape: str = _SHAPES[0]
    weight: float = 1


def assign_line_styles(names: Iterable[str]) -> dict[str, LineStyle]:
    """Assign styles in alphabetical order, so that a method has the same style on every library."""
    return {
        name: LineStyle(_get_color(index), _DASHES[index % len(_DASHES)], _SHAPES[index % len(_SHAPES)])
        for index, name in enumerate(sorted(set(names)))
    }


def _get_color(index: int) -> str:
    if index < len(_COLORS):
        return _COLORS[index]
    # Multiples of the golden ratio never repeat a hue.
    channels = colorsys.hls_to_rgb(index * 0.618034 % 1, (0.38, 0.5, 0.62)[index % 3], 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


@dataclass(frozen=True)
class Medium:
    """The dimensions of a chart, in points on paper, and in pixels on a screen."""

    width: float
    height: float  # of the plotting area
    font_size: float
    has_tooltips: bool = False

    @property
    def stroke_width(self) -> float:
        return self.font_size / 6.5

    @property
    def config(self) -> Spec:
        """Vega-Lite's `config`: the fonts, axes and legend for this size."""
        text = {"labelFontSize": self.font_size, "titleFontSize": self.font_size, "titleFontWeight": "normal"}
        rules = {"gridColor": "#e6e6e6", "gridWidth": 0.5, "domainColor": GREY, "tickColor": GREY, "tickSize": 3}
        return {
            "font": "Arial, Liberation Sans, Helvetica, sans-serif",
            "view": {"stroke": None},
            "mark": {"aria": False},
            "title": {
                "fontSize": self.font_size + 1,
                "anchor": "start",
                "frame": "group",
                "subtitleFontSize": self.font_size,
            },
            "axis": {**text, **rules, "labelOverlap": "greedy", "labelSeparation": 4, "labelFlush": False},
            "legend": {
                **text,
                "orient": "bottom",
                "direction": "horizontal",
                "offset": self.font_size * 0.8,
                "symbolOpacity": 1,
                "rowPadding": 1,
                "columnPadding": self.font_size,
            },
        }


def create_print_medium(width_mm: float, panel_count: int = 1) -> Medium:
    width = round(width_mm * 72 / 25.4)
    return Medium(width, round(0.62 * width if panel_count == 1 else 0.8 * width / panel_count), font_size=8)


SCREEN = Medium(560, 270, font_size=12.5, has_tooltips=True)


# The average, as a fraction of the font size.
_CHARACTER_WIDTH = 0.52
# Values of `Panel.marker_filter`.
EVERY_POINT, LAST_POINT, SINGLE_POINT = "true", "datum.point_index == datum.point_count", "datum.point_count == 1"
# The arrays `x` and `y`, `low` and `high` for whiskers, and `label` for text, each of shape (points,).
Points = dict[str, Array]


class Line(NamedTuple):
    """An entry of the legend. Lines without a result, such as chance, belong to no method."""

    name: str
    style: LineStyle
    result: Result | None = None


@dataclass
class Panel:
    """One pair of axes of a chart, with the points of each line."""

    x: Spec
    y: Spec
    # By line index.
    points: dict[int, Points]
    # Vega's `interpolate`. None draws no line between the points.
    interpolation: str | None = "linear"
    # A Vega expression that selects the points that get a marker.
    marker_filter: str | None = None
    title: str = ""


@dataclass
class Chart:
    """A chart's contents, independent of its size."""

    title: str
    # Explains how to read the chart.
    caption: str
    lines: list[Line]
    panels: list[Panel]
    # What the chart leaves out or assumes.
    notes: list[str] = field(default_factory=list)
    # User-supplied labels that an axis looks up as `ticks[datum.value]`.
    ticks: Sequence[str] = ()

    def to_spec(self, medium: Medium, panels: Sequence[Panel] = ()) -> Spec:
        """Return the Vega-Lite spec. The HTML page sets the parameters `shown` (line indices) and `room` (width)."""
        panels = panels or self.panels
        line_indices = sorted({index for panel in panels for index in panel.points})
        params = {
            "names": self._get_legend_labels(medium),
            "ticks": [_truncate_middle(tick, 24) for tick in self.ticks],
            "shown": line_indices,
            "room": medium.width,
        }
        views = [self._build_view(panel, medium, line_indices) for panel in panels]
        if len(views) == 1:
            return create_top_level_spec(views[0], medium, self.title, params)
        # Vega-Lite can't fit several panels to a width, so subtract the width of their axes here.
        size = {"width": int(medium.width / len(views) - 4.8 * medium.font_size), "height": medium.height}
        row = {"hconcat": [view | size for view in views], "spacing": medium.font_size}
        spec = create_top_level_spec(row, medium, self.title, params)
        return {key: value for key, value in spec.items() if key not in ("width", "height", "autosize")}

    def _get_legend_labels(self, medium: Medium) -> list[str]:
        return [
            _truncate_middle(line.name, int((medium.width / medium.font_size - 9) / _CHARACTER_WIDTH))
            for line in self.lines
        ]

    def _build_view(self, panel: Panel, medium: Medium, line_indices: list[int]) -> Spec:
        """Return the spec of one panel, with its points as inline data."""
        # The last line is drawn first, so that chance and baselines lie under the methods.
        rows = [
            {"line": index, **{name: values.tolist() for name, values in points.items()}}
            for index, points in reversed(panel.points.items())
        ]
        arrays = list(next(iter(panel.points.values())))
        return {
            **({"title": panel.title} if panel.title else {}),
            "data": {"values": rows},
            "transform": [
                {"filter": "indexof(shown, datum.line) >= 0"},
                {"flatten": arrays},
                {"window": [{"op": "row_number", "as": "point_index"}], "groupby": ["line"]},
                {"joinaggregate": [{"op": "count", "as": "point_count"}], "groupby": ["line"]},
            ],
            "encoding": {"x": {"field": "x", **panel.x}, "y": {"field": "y", **panel.y}},
            "layer": self._build_layers(panel, medium, line_indices, arrays),
        }

    def _build_layers(self, panel: Panel, medium: Medium, line_indices: list[int], arrays: list[str]) -> list[Spec]:
        """Return the marks of one panel: whiskers, lines, markers, labels and tooltips, as far as it has them."""
        styles, names = [line.style for line in self.lines], self._get_legend_labels(medium)
        entry_width = medium.font_size * (4.4 + _CHARACTER_WIDTH * max(len(names[index]) for index in line_indices))
        legend: Spec = {
            "title": None,
            "values": {"expr": "shown"},
            "labelExpr": "names[datum.value]",
            "labelLimit": {"expr": f"room - {7 * medium.font_size}"},
            "columns": {"expr": f"max(1, floor((room - {4 * medium.font_size}) / {entry_width}))"},
        }
        # In grayscale, methods differ by marker shape if every point has a marker, and otherwise by dash pattern.
        is_by_shape = panel.marker_filter == EVERY_POINT
        if is_by_shape:
            legend |= {"symbolSize": 0.6 * medium.font_size**2, "symbolStrokeWidth": 0}
        else:
            # A legend symbol must be long enough to show the dash pattern. clipHeight keeps the row height.
            legend |= {
                "symbolType": "stroke",
                "symbolSize": (2.6 * medium.font_size) ** 2,
                "clipHeight": 1.3 * medium.font_size,
            }

        def encode_by_line(values: list[Any]) -> Spec:
            scale = {"type": "ordinal", "domain": list(range(len(styles))), "range": values}
            return {"field": "line", "type": "ordinal", "scale": scale, "legend": legend}

        color = {"color": encode_by_line([style.color for style in styles])}
        layers: list[Spec] = []
        if "low" in arrays:
            mark = {"type": "rule", "strokeWidth": medium.stroke_width * 0.6, "opacity": 0.7}
            bounds = {"y": {"field": "low", **panel.y}, "y2": {"field": "high"}}
            layers.append({"mark": mark, "encoding": color | bounds})
        if panel.interpolation:
            stroke = {
                "strokeDash": encode_by_line([[n * medium.stroke_width for n in style.dashes] for style in styles]),
                "strokeWidth": encode_by_line([style.weight * medium.stroke_width for style in styles]),
            }
            mark = {"type": "line", "interpolate": panel.interpolation, "strokeJoin": "round"}
            solid, order = {"strokeWidth": {"value": medium.stroke_width}}, {"order": {"field": "point_index"}}
            layers.append({"mark": mark, "encoding": color | order | (solid if is_by_shape else stroke)})
        if panel.marker_filter:
            mark = {
                "type": "point",
                "filled": True,
                "opacity": 1,
                "size": medium.font_size**2 * (0.6 if is_by_shape else 0.25),
            }
            # Vega-Lite warns unless the field is nominal for a shape, and ordinal for a stroke width.
            shape = (
                {"shape": encode_by_line([style.shape for style in styles]) | {"type": "nominal"}}
                if is_by_shape
                else {}
            )
            layers.append({"transform": [{"filter": panel.marker_filter}], "mark": mark, "encoding": color | shape})
        if "label" in arrays:
            mark = {
                "type": "text",
                "align": "left",
                "dx": 4,
                "dy": medium.font_size * 0.8,
                "fontSize": medium.font_size * 0.8,
            }
            layers.append({"mark": mark, "encoding": {"text": {"field": "label"}}})
        if medium.has_tooltips:
            tooltip = {"expr": "names[datum.line] + ': ' + format(datum.x, '.4~g') + ', ' + format(datum.y, '.4~g')"}
            layers.append({"mark": {"type": "circle", "opacity": 0, "size": 120, "tooltip": tooltip}})
        return layers


def _truncate_middle(name: str, max_length: int) -> str:
    """Keep both ends, since long names often differ only in their suffix."""
    name = escape_controls(name)
    return name if len(name) <= max_length else f"{name[: max_length // 2]}…{name[1 - max_length // 2 :]}"


def create_top_level_spec(view: Spec, medium: Medium, description: str, params: dict[str, Any] | None = None) -> Spec:
    """Wrap a view in a top-level spec. Its width includes the axes, and its height grows with the legend."""
    return {
        "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
        "description": description,
        "params": [{"name": name, "value": value} for name, value in (params or {}).items()],
        "width": medium.width,
        "height": medium.height,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "padding": 3,
        "background": "white",
        "config": medium.config,
        **view,
    }


def create_linear_axis(title: str, domain: Sequence[float] | None = None, **scale: Any) -> Spec:
    scale = ({"domain": list(domain), "zero": False} if domain else {"zero": True}) | scale
    return {
        "type": "quantitative",
        "title": escape_controls(title),
        "scale": scale,
        "axis": {"tickCount": 5, "format": ",~f"},
    }


def create_log_axis(title: str, low: float, high: float) -> Spec:
    """Return an axis that clamps values such as 0. Ticks are at powers of ten, and at 2 and 5 if it spans little."""
    steps = (1, 2, 5) if high / low <= 100 else (1,)
    ticks = [float(f"{step}e{power}") for power in range(-12, 12) for step in steps]
    label = "format(datum.value, datum.value < 0.001 ? '.0e' : ',~f')"
    axis = {"values": [tick for tick in ticks if low <= tick <= high], "labelExpr": label}
    scale = {"type": "log", "domain": [low, high], "nice": False, "clamp": True}
    return {"type": "quantitative", "title": title, "scale": scale, "axis": axis}


@dataclass(repr=False)
class Figure:
    """A chart at print size. `spec` is its Vega-Lite specification, and `notes` say what it omits or assumes."""

    spec: Spec
    notes: list[str]

    @classmethod
    def from_chart(cls, chart: Chart, width_mm: float | None = None) -> Figure:
        panel_count = len(chart.panels)
        if width_mm is not None and not 40 * panel_count <= width_mm <= 500:
            raise FoldbenchError(
                f"the width is in millimetres and must be {40 * panel_count} to 500 for this figure, got {width_mm:g}"
            )
        width_mm = width_mm or (_COLUMN_WIDTH_MM if panel_count == 1 else _PAGE_WIDTH_MM)
        return cls(chart.to_spec(create_print_medium(width_mm, panel_count)), chart.notes)

    def write_files(self, paths: Iterable[Path]) -> None:
        write_files_atomically({path: self._render_image(validate_suffix(path, FIGURE_SUFFIXES)) for path in paths})

    def _render_image(self, suffix: str) -> Any:
        """Return the bytes of a PNG or PDF file, or the text of an SVG file."""
        if suffix == ".png":
            return _import_vl_convert().vegalite_to_png(self.spec, ppi=_PNG_DOTS_PER_INCH)
        return _import_vl_convert().vegalite_to_pdf(self.spec) if suffix == ".pdf" else self._repr_svg_()

    def __repr__(self) -> str:
        return f"<Figure: {self.spec['description']}>"

    def _repr_svg_(self) -> str:
        """The size is in points, as the PDF's is."""
        svg = _import_vl_convert().vegalite_to_svg(self.spec)
        return re.sub(r'width="([\d.]+)" height="([\d.]+)"', r'width="\1pt" height="\2pt"', svg, count=1)


@cache
def load_vega_bundle() -> str:
    """Return JavaScript that defines `vegaEmbed`. Bundling takes two seconds, so the bundle is cached on disk."""
    vl_convert = _import_vl_convert()
    path = get_cache_directory() / f"vega-of-vl-convert-{vl_convert.__version__}.js"
    with suppress(OSError, UnicodeError):
        return path.read_text("utf-8")
    credit = "/* Vega, Vega-Lite, Vega-Embed: BSD 3-Clause, (c) University of Washington Interactive Data Lab */\n"
    bundle: str = credit + vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with suppress(FoldbenchError):  # a read-only cache only costs time
        write_files_atomically({path: bundle})
    return bundle


def _import_vl_convert() -> Any:
    if not find_spec("vl_convert"):
        raise FoldbenchError('figures need an extra: pip install "pytest-foldbench[plot]"')
    return import_module("vl_convert")
