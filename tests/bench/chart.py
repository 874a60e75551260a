"""Shoal's advantage over Restate, as a bar chart in SVG."""

from collections.abc import Mapping
from html import escape

WIDTH, ROW, BARS_START, LONGEST_BAR = 720, 36, 170, 420
# Each has enough contrast on both a white and a black page, so the picture needs no background.
TEXT, MET, SHORT = "#76808a", "#2f81f7", "#d1731f"


def chart(advantages: Mapping[str, tuple[float, float]]) -> str:
    """By workload: how many times better Shoal did, and how many times better it is meant to do."""
    scale = LONGEST_BAR / max(1, *(multiple for pair in advantages.values() for multiple in pair))
    level, bottom = BARS_START + scale, ROW * (len(advantages) + 1)
    parts = [_text(BARS_START, 20, "Times as fast as Restate", 'font-weight="bold"')]
    for row, (name, (advantage, target)) in enumerate(advantages.items(), 1):
        top, colour = ROW * row, MET if advantage >= target else SHORT
        parts += [
            _text(BARS_START - 10, top + 22, name, 'text-anchor="end"'),
            f'<rect x="{BARS_START}" y="{top + 7}" width="{advantage * scale:.0f}" height="20" fill="{colour}"/>',
            _line(BARS_START + target * scale, top + 2, top + 32, 'stroke-width="3"'),
            _text(BARS_START + max(advantage, target) * scale + 8, top + 22, f"{advantage:.2f} (target {target:g})"),
        ]
    parts += [
        _line(level, ROW - 4, bottom + 4, 'stroke-dasharray="3"'),
        _text(level, bottom + 20, "Restate", 'text-anchor="middle"'),
    ]
    size, font = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {bottom + 30}"', 'font-family="sans-serif" font-size="14"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} fill="{TEXT}">', *parts, "</svg>\n"])


def _text(x: float, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'


def _line(x: float, top: int, bottom: int, style: str) -> str:
    return f'<path d="M{x:.0f} {top}V{bottom}" stroke="{TEXT}" {style}/>'
