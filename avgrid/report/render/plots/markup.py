"""matplotlib's SVG, with marks that lead to their answers: as one file, and tile by tile for the page."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from avgrid.report.render.plots import lettering, tile
from avgrid.report.render.plots.chart import Point
from avgrid.report.render.plots.sheet import Box, Drawn, Placed

# The page has other colours for dark mode.
_VARIABLES = {
    tile.INK: "ink",
    tile.FAINT: "faint",
    tile.RULE: "rule",
    tile.SHADE: "shade",
    tile.PAPER: "paper",
    **{colour: f"series{n}" for n, colour in enumerate(tile.SERIES)},
}
_LINK = "{http://www.w3.org/1999/xlink}href"
_GEOMETRY = ("d", "x", "y", "width", "height", "transform")
# Set once for the whole figure.
_INHERITED = re.compile(rf"font-family: [^;]*|font-size: {lettering.SIZE}px|text-anchor: start")


def of(drawn: Drawn, name: str, title: str) -> tuple[bytes, list[str]]:
    source = ElementTree.fromstring(drawn.figure.saved("svg"))
    for element in source.iter():
        _tidy(element, name)
    groups = {group.get("id"): group for group in source.iter("g")}
    clips = {clip.get("id"): clip for clip in source.iter("clipPath")}
    width, height = drawn.figure.get_size_inches() * 72
    families = ", ".join(f"'{x}'" for x in drawn.figure.axes[0].title.get_fontfamily())
    whole = _root((0, 0, width, height), title, xmlns="http://www.w3.org/2000/svg")
    whole.attrib |= {
        "width": f"{width:g}pt",
        "height": f"{height:g}pt",
        "font-family": f"{families}, sans-serif",
    }
    SubElement(whole, "rect", width="100%", height="100%", fill=tile.PAPER)
    tiles = []
    for placed in drawn.tiles:
        parts = [*_flat(groups[f"{name}-{placed.id}"]), *_marks(placed)]
        used = dict.fromkeys(x.attrib["clip-path"][5:-1] for x in parts if "clip-path" in x.attrib)
        tiles.append(_root(placed.box, title))
        for root in (whole, tiles[-1]):
            root.extend([*(clips[each] for each in used), *parts])
    whole.extend(list(groups.get(f"{name}-note", ())))  # the page has it under the caption
    whole.insert(0, _title(title))
    file = ElementTree.tostring(whole, encoding="unicode").encode()
    for element in whole.iter():
        if style := element.get("style"):
            element.set("style", re.sub("#[0-9a-f]{6}", _variable, style))
    return file, [ElementTree.tostring(each, encoding="unicode") for each in tiles]


def _variable(colour: re.Match[str]) -> str:
    return f"var(--{_VARIABLES[colour[0]]})" if colour[0] in _VARIABLES else colour[0]


def _root(box: Box, title: str, **more: str) -> Element:
    about = {
        "viewBox": " ".join(f"{x:.1f}" for x in box),
        "role": "group",
        "aria-label": lettering.plain(title),
    }
    return Element("svg", more | about | {"font-size": str(lettering.SIZE), "stroke-linejoin": "round"})


def _title(text: str) -> Element:
    title = Element("title")
    title.text = lettering.plain(text)
    return title


def _tidy(element: Element, name: str) -> None:
    """Fewer bytes, and ids that no other figure of the page has."""
    element.tag, element.tail, given = element.tag.rpartition("}")[2], None, element.attrib
    element.text = element.text if element.tag == "text" else None
    if "id" in given:
        given["id"] = f"{name}-{given['id']}"
    if _LINK in given:
        given["href"] = f"#{name}-{given.pop(_LINK)[1:]}"
    if "clip-path" in given:
        given["clip-path"] = given["clip-path"].replace("#", f"#{name}-")
    if given.get("transform", "").startswith("rotate(-0 "):
        del given["transform"]
    for key in given.keys() & _GEOMETRY:
        given[key] = " ".join(re.sub(r"(\.\d\d)\d+", r"\1", given[key]).split())
    if "style" in given:
        kept = (part for part in given["style"].split("; ") if not _INHERITED.fullmatch(part))
        given["style"] = ";".join(kept).replace(": ", ":")


def _flat(group: Element) -> Iterator[Element]:
    for child in group:
        if child.tag == "g" and child.attrib.keys() <= {"id"}:
            yield from _flat(child)
        else:
            yield child


def _marks(placed: Placed) -> Iterator[Element]:
    return (_mark(point, box) for point, box in placed.targets if point.anchor)


def _mark(point: Point, box: Box) -> Element:
    about = {"tabindex": "0", "role": "button", "aria-label": lettering.plain(point.told)}
    mark = Element("g", {"data-show": point.anchor} | about)
    mark.append(_title(point.told))
    sides = {key: f"{x:.1f}" for key, x in zip(("x", "y", "width", "height"), box, strict=True)}
    SubElement(mark, "rect", sides | {"fill-opacity": "0"})
    return mark
