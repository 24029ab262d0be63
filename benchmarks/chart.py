"""The chart of speed-ups, as SVG."""

import math
from collections.abc import Mapping
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _BAR, _ROW = 760, 180, 710, 64, 11, 30
_COLOURS = ("#1f5fa8", "#e8912d")


def chart(speed_ups: Mapping[str, Mapping[str, float]]) -> str:
    """Bars for `speed_ups[series][model]`, with a line where lanewise and the best peer are level."""
    models = list(dict.fromkeys(model for series in speed_ups.values() for model in series))
    halves = math.ceil(2 * max(1, *(value for series in speed_ups.values() for value in series.values())))
    unit, bottom = (_RIGHT - _LEFT) / (halves / 2), _TOP + _ROW * len(models)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 30}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="24" font-size="15" font-weight="bold">'
        "Speed of lanewise over the fastest other engine on each model</text>",
    ]
    for half in range(halves + 1):
        x, colour = _LEFT + unit * half / 2, "#222" if half == 2 else "#ddd"
        parts.append(f'<path d="M{x:.1f} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x:.1f}" y="{bottom + 16}" text-anchor="middle">{half / 2:g}x</text>')
    for row, model in enumerate(models):
        y = _TOP + row * _ROW + _BAR + 4
        parts.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(model)}</text>')
    for index, (name, series) in enumerate(speed_ups.items()):
        colour, x = _COLOURS[index], _LEFT + 110 * index
        parts.append(f'<rect x="{x}" y="38" width="{_BAR}" height="{_BAR}" fill="{colour}"/>')
        parts.append(f'<text x="{x + 16}" y="48">{escape(name)}</text>')
        for model, value in series.items():
            y, width = _TOP + models.index(model) * _ROW + index * (_BAR + 1), unit * value
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR}" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 4:.1f}" y="{y + 9}" font-size="10">{value:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])
