"""A bar chart, as SVG."""

from collections.abc import Mapping
from html import escape

_LABELS, _BARS, _ROW = 190, 420, 26  # pixels


def bars(title: str, values: Mapping[str, float]) -> str:
    """The longest bar comes first, and raydali's are coloured."""
    height = _ROW * (len(values) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABELS + _BARS + 70}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LABELS}" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: -item[1])):
        top, width = _ROW * row + 38, round(_BARS * value / max(values.values()))
        colour = "#1f6feb" if name.startswith("raydali") else "#9aa4af"
        lines += [
            f'<text x="{_LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{width}" height="19" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 6}" y="{top + 14}">{value:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
