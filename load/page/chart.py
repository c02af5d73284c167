"""Bar charts, two abreast in one SVG that reads on a light page and on a dark one."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

COLUMN, LABELS, LONGEST_BAR, LINE = 440, 160, 200, 22
OURS, BASELINE, INK = "#2f81f7", "#9198a1", "#768390"


@dataclass
class Chart:
    title: str
    bars: list[tuple[str, float]]
    """The last is the baseline. The scale is from zero, and a label fits 20 letters."""

    def height(self) -> int:
        return (len(self.bars) + 2) * LINE

    def shapes(self, left: int, top: int) -> Iterator[str]:
        yield text(left, top, self.title, ' font-weight="bold"')
        most = max(value for _, value in self.bars) or 1
        for number, (label, value) in enumerate(self.bars, 1):
            x, y = left + LABELS, top + number * LINE
            width = max(1, round(value / most * LONGEST_BAR))
            fill = BASELINE if number == len(self.bars) else OURS
            yield text(x - 8, y, label, ' text-anchor="end"')
            yield f'<rect x="{x}" y="{y + 3}" width="{width}" height="16" fill="{fill}"/>'
            yield text(x + width + 6, y, rounded(value))


def text(x: int, top: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{top + 16}"{style}>{escape(words)}</text>'


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def svg(charts: list[Chart]) -> str:
    shapes: list[str] = []
    bottoms = [0, 0]
    for chart in charts:
        column = bottoms.index(min(bottoms))
        shapes.extend(chart.shapes(column * COLUMN, bottoms[column]))
        bottoms[column] += chart.height()
    size = f'width="{2 * COLUMN}" height="{max(bottoms)}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([head, *shapes, "</svg>\n"])
