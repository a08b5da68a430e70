"""Draws the manual's chart from its table of figures: `python -m tests.docs.chart`."""

from itertools import groupby

from tests.serving.servers import ROOT

DOCS = ROOT / "docs"
CHART = DOCS / "h100.svg"
LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 190, 220, 170, 26, 76


def table(heading):
    """The body of the first table under a heading of performance.md, as lists of cells."""
    section = (DOCS / "performance.md").read_text().partition(f"## {heading}\n")[2]
    lines = section[section.index("\n|") :].strip().partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines[2:]]


def number(cell):
    return float(cell.replace(",", "").rstrip("x"))


def text(x, y, content, attributes=""):
    return f'<text x="{x:.0f}" y="{y}"{attributes}>{content}</text>'


def panel(left, model, ratios, scale):
    yield text(left, TOP - 10, model, ' font-weight="bold"')
    for row, ratio in enumerate(ratios):
        y = TOP + row * ROW_HEIGHT
        width = number(ratio) * scale
        yield f'<rect x="{left}" y="{y}" width="{width:.0f}" height="18" fill="#3b7dd8"/>'
        yield text(left + width + 5, y + 14, ratio)
    line = f"M{left + scale:.0f} {TOP - 4}v{len(ratios) * ROW_HEIGHT}"
    yield f'<path d="{line}" stroke="#222" stroke-dasharray="3"/>'


def draw():
    rows = table("NVIDIA H100")
    cases = list(dict.fromkeys(row[1] for row in rows))
    models = {model: [row[4] for row in group] for model, group in groupby(rows, lambda row: row[0])}
    scale = BAR_WIDTH / max(number(row[4]) for row in rows)
    size = f'width="{LABEL_WIDTH + len(models) * PANEL_WIDTH}" height="{TOP + len(cases) * ROW_HEIGHT + 6}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="#fff"/>',
        text(8, 20, "Speed on an H100 as a multiple of llama.cpp's (the dashed line)", ' font-weight="bold"'),
        text(8, 38, "One launch of each, on one card. Generated weights, built to be draftable."),
        *(text(8, TOP + row * ROW_HEIGHT + 14, case) for row, case in enumerate(cases)),
    ]
    for column, (model, ratios) in enumerate(models.items()):
        parts += panel(LABEL_WIDTH + column * PANEL_WIDTH, model, ratios, scale)
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw())
