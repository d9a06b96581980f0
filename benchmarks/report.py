"""The rows of `make bench` as a table and a plot, and their place in docs/performance.md."""

import html
import math
import re

_HEAD = "| work | unit | Oarlock | peers | against the best | target |\n|---|---|--:|---|--:|---|"
_GROWTH_HEAD = "| work | unit | Oarlock | peers |\n|---|---|--:|---|"
_LABELS, _BARS, _MARGIN, _ROW = 470, 320, 50, 22


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def advantage(row):
    """Over the best of its peers: above 1, Oarlock is the better. None if it has no peer."""
    if not row["peers"]:
        return None
    peers = [value for name, value in row["peers"].items() if name not in row.get("unjudged", ())]
    if row["unit"] == "x" or row["unit"].endswith("/s"):
        return row["oarlock"] / max(peers)
    return min(peers) / row["oarlock"]


def line(row, is_judged=True):
    peers = ", ".join(f"{name} {_number(value)}" for name, value in row["peers"].items())
    cells = [row["work"], row["unit"], _number(row["oarlock"]), peers]
    if is_judged:
        cells.append(f"{advantage(row):.2f}x" if row["peers"] else "")
        cells.append(f"{row['target']}: {'met' if row['met'] else '**missed**'}" if row["target"] else "")
    return f"| {' | '.join(cells)} |"


def table(rows, is_judged=True):
    return "\n".join([_HEAD if is_judged else _GROWTH_HEAD, *(line(row, is_judged) for row in rows)])


def plot(rows):
    """An SVG with a bar for each row that has a peer. The scale is logarithmic, so 0.5x is as long as 2x."""
    rows = [row for row in rows if row["peers"]]
    powers = [math.log2(advantage(row)) for row in rows]
    least, most = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    width, bottom = _LABELS + _BARS + _MARGIN, _ROW * (len(rows) + 2)

    def x_of(power):
        return round(_LABELS + _BARS * (power - least) / (most - least), 1)

    def text(x, y, anchor, words):
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    title = "Oarlock against the best of its peers. Above 1x it is ahead; orange marks a missed target."
    shapes = ['<rect width="100%" height="100%" fill="white"/>', text(width / 2, _ROW, "middle", title)]
    for power in range(least, most + 1):
        colour = "#ddd" if power else "#555"
        shapes.append(f'<path d="M{x_of(power)} {2 * _ROW - 4}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(x_of(power), bottom + 16, "middle", f"{2.0**power:g}x"))
    for number, (row, power) in enumerate(zip(rows, powers)):
        top, (left, right) = _ROW * (number + 2), sorted((x_of(0), x_of(power)))
        colour = "#d9730d" if row["target"] and not row["met"] else "#2b6cb0"
        shapes.append(text(_LABELS - 10, top + 12, "end", row["work"]))
        shapes.append(f'<rect x="{left}" y="{top}" width="{right - left:.1f}" height="16" fill="{colour}"/>')
        shapes.append(text(right + 5, top + 12, "start", f"{advantage(row):.2f}x"))
    size = f'width="{width}" height="{bottom + _ROW + 4}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>", ""])


def with_block(page, name, content):
    """`page`, with `content` between the comments that open and close the block of that name."""
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = re.compile(f"{re.escape(opening)}.*?{re.escape(closing)}", re.DOTALL)
    if not block.search(page):
        raise ValueError(f"The page has no {opening} ... {closing}.")
    return block.sub(lambda _: f"{opening}\n\n{content}\n\n{closing}", page)
