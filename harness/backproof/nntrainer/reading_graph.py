"""How the layers of an `.ini` are connected."""

from pathlib import Path
from typing import NamedTuple

from backproof.model.limits import MAX_NODES
from backproof.nntrainer.ini import Section
from backproof.nntrainer.order import stored_order
from backproof.nntrainer.reading_layers import READERS
from backproof.system.errors import BackproofError


class Graph(NamedTuple):
    input: Section
    layers: list[Section]
    """Each comes after those that it reads, and the last gives the model's output."""
    sources: dict[str, list[str]]
    stored: list[str]
    """The layers' names in the order of the `.info`."""


def read_graph(path: Path, sections: list[Section]) -> Graph:
    """A layer without `input_layers` reads the section above it."""
    for layer in sections[MAX_NODES + 1 :]:
        layer.refuse(None, f"is one layer too many: the limit is {MAX_NODES:,}.")
    inputs = [layer for layer in sections if layer.choice("type", ["input", *READERS]) == "input"]
    if not inputs or len(sections) < 2:
        raise BackproofError(f"{path} needs a section with type = input, and a layer after it.")
    for second in inputs[1:]:
        second.refuse("type", "is a second input. Only one is supported.")
    first, named = inputs[0], {layer.name: layer for layer in sections}
    sources = {
        layer.name: _sources(layer, above, list(named))
        for above, layer in zip([None, *named], sections, strict=False)
        if layer is not first
    }
    stored = stored_order(first.name, sources)
    if early := _read_too_early(first.name, stored, sources) or sources.keys() - set(stored):
        named[min(early)].refuse("input_layers", "does not lead back to the input.")
    read = {source for names in sources.values() for source in names}
    for name in [name for name in sources if name not in read][1:]:
        named[name].refuse("input_layers", "makes a second output. Only one is supported.")
    # An export lists the nodes in their order, and so gets the same `.info` back.
    order = stored if _read_too_early(first.name, list(sources), sources) else list(sources)
    return Graph(first, [named[name] for name in order], sources, stored)


def _sources(layer: Section, above: str | None, names: list[str]) -> list[str]:
    text = layer.text("input_layers", above)
    found = [text] if text in names else [name.strip() for name in text.split(",")]
    count = 2 if layer.text("type") == "addition" else 1
    if not len(found) == len(set(found) & set(names)) == count:
        layer.refuse(
            "input_layers", f"must name {('one', 'two')[count - 1]} of {', '.join(names)}."
        )
    return found


def _read_too_early(first: str, order: list[str], sources: dict[str, list[str]]) -> list[str]:
    """The layers that read one that does not come before them."""
    place = {name: number for number, name in enumerate([first, *order])}
    return [n for n in order if any(place.get(s, len(place)) >= place[n] for s in sources[n])]
