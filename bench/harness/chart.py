"""Charts, as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from .stats import Estimate

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00")
BAR, CONTROL, GRID, INK = "#7fb2d9", "#c4c4c4", "#e0e0e0", "#222"


class Bar(NamedTuple):
    scenario: str
    title: str
    estimate: Estimate
    published: float | None


def text(x: float, y: float, content: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(content)}</text>'


def line(points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def diamond(x: float, y: float) -> str:
    return f'<path d="M{x - 5:.1f},{y} l5,-5 l5,5 l-5,5 z" fill="{COLOURS[0]}"/>'


def document(width: int, height: int, title: str, elements: Sequence[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(12, 22, title, style='font-size="14" font-weight="bold"'),
            *elements,
            "</svg>\n",
        ]
    )


def ticks(largest: float) -> list[float]:
    """Round values from 0 to at least the largest."""
    largest = largest or 1
    unit = 10.0 ** math.floor(math.log10(largest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if largest / (unit * factor) <= 8)
    return [step * i for i in range(math.ceil(largest / step) + 1)]


def bar_chart(bars: Sequence[Bar]) -> str:
    left, right, top, row = 500, 880, 46, 20
    bottom = top + row * len(bars)
    axis = ticks(
        max([1.05, *(bar.estimate.value for bar in bars if math.isfinite(bar.estimate.value))])
    )

    def x(value: float) -> float:
        return left + (right - left) * min(value / axis[-1], 1)

    elements = []
    for tick in axis:
        elements += [
            line([(x(tick), top), (x(tick), bottom)], GRID),
            text(x(tick), bottom + 16, f"{tick:g}", "middle"),
        ]
    for i, bar in enumerate(bars):
        y = top + row * i + row // 2
        value, low, high = bar.estimate
        if i == 0 or bar.scenario != bars[i - 1].scenario:
            elements += [
                line([(12, y - row / 2), (right + 48, y - row / 2)], GRID),
                text(12, y + 4, bar.scenario, style='font-weight="bold"'),
            ]
        elements += [
            text(left - 8, y + 4, bar.title, "end"),
            line(
                [(left, y), (x(value), y)], CONTROL if bar.title.startswith("control") else BAR, 14
            ),
            line([(x(low), y), (x(high), y)], INK, 1.5),
            text(right + 48, y + 4, f"{value:.2f}", "end"),
        ]
        if bar.published:
            elements.append(diamond(x(bar.published), y))
    elements.append(line([(x(1), top), (x(1), bottom)], INK, 0.7))
    if any(bar.published for bar in bars):
        elements += [diamond(right - 62, 30), text(right - 52, 34, "published figure")]
    return document(
        right + 60, bottom + 28, "Throughput over baseline, with 95% interval", elements
    )


def timeline(unit: str, curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    left, right, top, bottom = 76, 800, 44, 320
    duration = max(second for curve in curves.values() for second, _ in curve)
    rates = ticks(max(rate for curve in curves.values() for _, rate in curve))

    def x(second: float) -> float:
        return left + (right - left) * second / duration

    def y(rate: float) -> float:
        return bottom - (bottom - top) * rate / rates[-1]

    elements = [text((left + right) / 2, bottom + 34, "seconds of running time", "middle")]
    elements += [
        text(x(tick), bottom + 16, f"{tick:g}", "middle")
        for tick in ticks(duration)
        if tick <= duration
    ]
    for tick in rates:
        elements += [
            line([(left, y(tick)), (right, y(tick))], GRID),
            text(left - 8, y(tick) + 4, f"{tick:,g}", "end"),
        ]
    for i, (name, curve) in enumerate(curves.items()):
        colour, legend = COLOURS[i % len(COLOURS)], bottom + 52 + 18 * i
        elements += [
            line([(x(second), y(rate)) for second, rate in curve], colour, 2),
            line([(left, legend - 4), (left + 24, legend - 4)], colour, 3),
            text(left + 32, legend, name),
        ]
    return document(right + 24, bottom + 48 + 18 * len(curves), unit.capitalize(), elements)
