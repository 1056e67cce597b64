"""Draws each row's ratio as SVG, on a logarithmic scale."""

import math
from html import escape
from typing import NamedTuple

WIDTH, LEFT, RIGHT, TOP, STEP = 860, 270, 70, 56, 20
OCTAVES = 2  # On each side of 1. What lies beyond is drawn at the edge.


class Bar(NamedTuple):
    name: str
    ratios: list  # The median, then any least and most.
    target: float | None
    missed: bool


def position(ratio):
    octaves = math.log2(min(max(ratio, 2**-OCTAVES), 2**OCTAVES))
    return round(LEFT + (octaves + OCTAVES) / (2 * OCTAVES) * (WIDTH - LEFT - RIGHT), 1)


def label(x, y, text, anchor):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def stroke(x1, y1, x2, y2, colour, width=1):
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" stroke-width="{width}"/>'


def draw(bars):
    height = TOP + STEP * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        label(WIDTH // 2, 16, "How many times better rdmx is than its peer: median, range (line) and target (tick)", "middle"),
    ]
    for ratio in (2.0**octave for octave in range(-OCTAVES, OCTAVES + 1)):
        x = position(ratio)
        parts += [label(x, TOP - 20, f"{ratio:g}", "middle"), stroke(x, TOP - 14, x, height - 4, "#ccc")]
    for y, bar in zip(range(TOP, height, STEP), bars):
        parts += [
            label(LEFT - 10, y + 4, bar.name + (" (missed)" if bar.missed else ""), "end"),
            stroke(position(1), y, position(bar.ratios[0]), y, "#e69f00" if bar.missed else "#56b4e9", 12),
            stroke(position(min(bar.ratios)), y, position(max(bar.ratios)), y, "#444"),
            label(WIDTH - 20, y + 4, f"{bar.ratios[0]:.2f}", "end"),
        ]
        if bar.target is not None:
            parts.append(stroke(position(bar.target), y - 8, position(bar.target), y + 8, "black", 2))
    return "\n".join([*parts, "</svg>\n"])
