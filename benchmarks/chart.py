"""The chart of speed-ups, as SVG."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _BAR = 760, 180, 710, 64, 11
_COLOURS = ("#1f5fa8", "#e8912d", "#3c9a5f", "#8a5bb5", "#c23b4b", "#6b6b6b")


@dataclass(frozen=True)
class Bar:
    value: float
    remark: str  # follows the figure


def chart(speed_ups: Mapping[str, Mapping[str, Bar]]) -> str:
    """Bars for `speed_ups[series][group]`, with a line where lanewise and the best peer are level."""
    groups = list(dict.fromkeys(group for series in speed_ups.values() for group in series))
    halves = math.ceil(2 * max(1, *(bar.value for series in speed_ups.values() for bar in series.values())))
    pitch = (_BAR + 1) * len(speed_ups) + 8
    unit, bottom = (_RIGHT - _LEFT) / (halves / 2), _TOP + pitch * len(groups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 30}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="24" font-size="15" font-weight="bold">'
        "Speed of lanewise over the fastest other engine on each model, geometric mean</text>",
    ]
    for half in range(halves + 1):
        x, colour = _LEFT + unit * half / 2, "#222" if half == 2 else "#ddd"
        parts.append(f'<path d="M{x:.1f} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x:.1f}" y="{bottom + 16}" text-anchor="middle">{half / 2:g}x</text>')
    for row, group in enumerate(groups):
        y = _TOP + row * pitch + pitch // 2
        parts.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(group)}</text>')
    for index, (name, series) in enumerate(speed_ups.items()):
        colour, x = _COLOURS[index % len(_COLOURS)], 16 + (_WIDTH - 32) // len(speed_ups) * index
        parts.append(f'<rect x="{x}" y="38" width="{_BAR}" height="{_BAR}" fill="{colour}"/>')
        parts.append(f'<text x="{x + 16}" y="48">{escape(name)}</text>')
        for group, bar in series.items():
            y, width = _TOP + groups.index(group) * pitch + index * (_BAR + 1), unit * bar.value
            label = f"{bar.value:.2f}<tspan>{escape(bar.remark)}</tspan>"
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR}" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 4:.1f}" y="{y + 9}" font-size="10">{label}</text>')
    return "\n".join([*parts, "</svg>\n"])
