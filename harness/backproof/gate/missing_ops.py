"""Keep a baseline's `ops_other_than` entries, which say that a backend has no such op.

Such an entry lists the ops that the backend has, so an op of a later release needs no change in
it. The list only grows: if an op stops working, each of its cases must be listed.
"""

import dataclasses
import json
import textwrap
from collections.abc import Iterable, Sequence, Set
from typing import Any

import tomlkit

from backproof.gate.baseline import parse_baseline
from backproof.gate.verdict import Gate
from backproof.results.case import Result
from backproof.tensors.dtypes import DTYPES

REASON = "The backend has no such op, optimizer or loss."


def revise_missing_ops(
    gate: Gate, results: Sequence[Result], complete: Sequence[str], gated: Set[str]
) -> Gate:
    """Extend the lists, and start one for the dtypes in which `results` has every case.

    `gated` are the cases that the baseline held the backend to. Those that it did not list passed.
    """
    old = gate.baseline
    texts, uncovered = [old.head.text], list(complete)
    for entry, block in old.entries:
        texts.append(block.text)
        if entry.ops_other_than is not None:
            uncovered = [dtype for dtype in uncovered if dtype not in entry.dtypes]
            had = _had(result for result in results if result.dtype in entry.dtypes)
            if entry.strict and had - set(entry.ops_other_than):
                document: Any = tomlkit.parse(block.text)
                names = document["expect"][0]["ops_other_than"]
                if isinstance(names, str):
                    names = document["expect"][0]["ops_other_than"] = tomlkit.item([names])
                names.extend(sorted(had - set(entry.ops_other_than)))
                texts[-1] = tomlkit.dumps(document)

    seen = [result for result in results if result.dtype in uncovered]
    passed = (r for r in seen if r.case in gated and not gate.listing(r))
    had = _had(seen).union(*(result.uses for result in passed))
    if any(not set(result.uses) <= had and not gate.listing(result) for result in seen):
        names = textwrap.fill(json.dumps(sorted(had))[1:-1], 96).replace("\n", "\n    ")
        dtypes = f"dtypes = {json.dumps(uncovered)}\n" * (len(uncovered) < len(DTYPES))
        texts = [
            "".join(texts).rstrip(),
            f"\n\n[[expect]]\nops_other_than = [\n    {names}\n]\n{dtypes}",
            f'status = "unsupported"\nreason = "{REASON}"\n',
        ]
    new = parse_baseline("".join(texts), old.path)
    return Gate(dataclasses.replace(new, failures=old.failures), gate.index.ids)


def _had(results: Iterable[Result]) -> set[str]:
    return {kind for result in results if result.status != "unsupported" for kind in result.uses}
