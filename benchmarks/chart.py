"""Renders the comparison as an SVG bar chart with a logarithmic axis. Lengths are in pixels."""

import math
from typing import NamedTuple

CHART_WIDTH = 800
LABEL_WIDTH = 250
BASELINE_X = 280  # Of the ratio 1.
HEADER_HEIGHT = 52
ROW_HEIGHT = 22
PIXELS_PER_DOUBLING = 72
GRIDLINE_RATIOS = (1, 2, 4, 8, 16, 32)


class Bar(NamedTuple):
    title: str
    competitor: str
    ratio: float  # Above 1 if Stoker is faster.


def convert_ratio_to_x(ratio):
    return round(BASELINE_X + PIXELS_PER_DOUBLING * math.log2(ratio))


def render_gridline(ratio, bottom):
    x = convert_ratio_to_x(ratio)
    color = "#555" if ratio == 1 else "#ddd"
    return [
        f'<path d="M{x} {HEADER_HEIGHT - 4}V{bottom}" stroke="{color}"/>',
        f'<text x="{x}" y="{HEADER_HEIGHT - 10}" text-anchor="middle" fill="#666">{ratio}x</text>',
    ]


def render_bar(bar, top):
    left, right = sorted((BASELINE_X, convert_ratio_to_x(bar.ratio)))
    text_y = top + 14
    return [
        f'<text x="{LABEL_WIDTH}" y="{text_y}" text-anchor="end">{bar.title}</text>',
        f'<rect x="{left}" y="{top + 3}" width="{max(right - left, 1)}" height="14" fill="#d9480f"/>',
        f'<text x="{right + 6}" y="{text_y}">{bar.ratio:.1f}x <tspan fill="#666">{bar.competitor}</tspan></text>',
    ]


def render_chart(bars):
    bottom = HEADER_HEIGHT + ROW_HEIGHT * len(bars)
    attributes = f'width="{CHART_WIDTH}" height="{bottom + 12}" font-family="sans-serif" font-size="13"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Times as fast as the competitor</text>',
    ]
    for ratio in GRIDLINE_RATIOS:
        lines += render_gridline(ratio, bottom)
    for index, bar in enumerate(bars):
        lines += render_bar(bar, top=HEADER_HEIGHT + ROW_HEIGHT * index)
    return "\n".join([*lines, "</svg>\n"])
