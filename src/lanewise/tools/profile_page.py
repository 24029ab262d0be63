"""A profile as one self-contained HTML page. All text from the model passes through `_text`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

from lanewise.tools.text import counted, plain

ProfileJson = Mapping[str, Any]  # a profile, or one of its steps, as in the JSON document
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 980, 14, 340


@dataclass(frozen=True)
class Column:
    title: str
    key: str
    number_format: str | None = None
    scale: int = 1

    @property
    def is_number(self) -> bool:
        return self.number_format is not None

    def text(self, step: ProfileJson) -> str:
        value = step[self.key]
        if self.number_format is not None:
            return format(value * self.scale, self.number_format)
        return value if isinstance(value, str) else ", ".join(value)


COLUMNS = (
    Column("step", "step", "d"),
    Column("ms", "seconds", ".3f", 1000),
    Column("time", "share_of_time", ".1%"),
    Column("GFLOP/s", "gflops", ".1f"),
    Column("GB/s", "gbps", ".1f"),
    Column("of limit", "share_of_limit", ".0%"),
    Column("arithmetic", "arithmetic"),
    Column("kernel", "kernel"),
    Column("nodes", "nodes"),
)


def summary(profile: ProfileJson) -> str:
    limits, least = profile["limits"], sum(step["limit_seconds"] for step in profile["steps"])
    return (
        f"{counted(len(profile['steps']), 'step')} in {profile['seconds'] * 1e3:.2f} ms, "
        f"on {profile['target']} with {counted(profile['threads'], 'thread')}. "
        f"At this machine's limits of {limits['gflops']:.0f} GFLOP/s in float32 "
        f"and {limits['memory_gbps']:.0f} to {limits['cache_gbps']:.0f} GB/s: {least * 1e3:.2f} ms."
    )


def page(profile: ProfileJson) -> str:
    template = Template(files("lanewise.tools").joinpath("profile_page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=_text(PurePath(profile["model"]).name),
        summary=_text(summary(profile)),
        timeline=_timeline(profile),
        roofline=_roofline(profile),
        head="".join(f"<th><button>{column.title}</button></th>" for column in COLUMNS),
        rows="\n".join(map(_row, profile["steps"])),
    )


def _text(text: str) -> str:
    return escape(plain(text))


def _row(step: ProfileJson) -> str:
    cells = [
        f'<td data-value="{step[c.key]}">{c.text(step)}</td>'
        if c.is_number
        else f"<td>{_text(c.text(step))}</td>"
        for c in COLUMNS
    ]
    return f'<tr id="step{step["step"]}" data-step="{step["step"]}">{"".join(cells)}</tr>'


def _mark(step: ProfileJson, shape: str, **geometry: float) -> str:
    """A step's shape in a plot, with its colour, its tooltip and a link to its row."""
    colour = f"color-mix(in oklab, #1f6fd0 {min(step['share_of_limit'], 1):.0%}, #ff8c1a)"
    place = " ".join(f'{name}="{value:.2f}"' for name, value in geometry.items())
    tip = "\n".join(f"{column.title}: {_text(column.text(step))}" for column in COLUMNS)
    return (
        f'<a href="#step{step["step"]}"><{shape} data-step="{step["step"]}" {place} style="fill: {colour}">'
        f"<title>{tip}</title></{shape}></a>"
    )


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _timeline(profile: ProfileJson) -> str:
    parts, x, span = [], 0.0, 1000
    for step in profile["steps"]:
        parts.append(_mark(step, "rect", x=x, y=2, width=span * step["share_of_time"], height=48))
        x += span * step["share_of_time"]
    for quarter, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        milliseconds = profile["seconds"] * 1e3 * quarter / 4
        parts.append(_label(span * quarter / 4, 66, f"{milliseconds:.2f} ms", anchor))
    return f'<svg viewBox="0 0 {span} 72" aria-label="Timeline">{"".join(parts)}</svg>'


class _ChartAxis:
    """Logarithmic, over the powers of two that hold the values."""

    def __init__(self, values: list[float], start: int, end: int) -> None:
        low, high = math.log2(min(values)) - 0.2, math.log2(max(values)) + 0.2
        self.powers = range(math.floor(low), math.ceil(high) + 1)
        self._start, self._unit = start, (end - start) / (len(self.powers) - 1)

    def __call__(self, value: float) -> float:
        return self._start + (math.log2(value) - self.powers[0]) * self._unit


def _roofline(profile: ProfileJson) -> str:
    peak, cache, memory = (profile["limits"][key] for key in ("gflops", "cache_gbps", "memory_gbps"))
    steps = sorted((step for step in profile["steps"] if step["flops"]), key=lambda step: -step["seconds"])
    x = _ChartAxis(
        [peak / cache / 2, peak / memory, *[s["flops"] / s["bytes"] for s in steps]], _LEFT, _RIGHT
    )
    y = _ChartAxis([peak / 4, peak, *[step["gflops"] for step in steps]], _BOTTOM, _TOP)
    parts = [_label((_LEFT + _RIGHT) / 2, _BOTTOM + 36, "FLOP per byte")]
    parts.append(f'<g transform="translate(12 {_BOTTOM / 2}) rotate(-90)">{_label(0, 0, "GFLOP/s")}</g>')
    for value in (2.0**power for power in x.powers):
        parts.append(f'<path class="grid" d="M{x(value):.1f} {_TOP}V{_BOTTOM}"/>')
        parts.append(_label(x(value), _BOTTOM + 16, f"{value:.4g}"))
    for value in (2.0**power for power in y.powers):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value):.1f}H{_RIGHT}"/>')
        parts.append(_label(_LEFT - 6, y(value) + 4, f"{value:.4g}", "end"))
    for bandwidth, dashes in ((cache, "none"), (memory, "5")):
        foot = max(2.0 ** x.powers[0], 2.0 ** y.powers[0] / bandwidth)
        slope = f"M{x(foot):.1f} {y(foot * bandwidth):.1f}L{x(peak / bandwidth):.1f} {y(peak):.1f}"
        parts.append(f'<path class="roof" stroke-dasharray="{dashes}" d="{slope}H{_RIGHT}"/>')
    for step in steps:
        radius = max(3, 40 * math.sqrt(step["share_of_time"]))
        intensity = step["flops"] / step["bytes"]
        parts.append(_mark(step, "circle", cx=x(intensity), cy=y(step["gflops"]), r=radius))
    return f'<svg viewBox="0 0 1000 {_BOTTOM + 42}" aria-label="Roofline">{"".join(parts)}</svg>'
