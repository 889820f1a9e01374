"""Write a suite's requests to a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from backproof.exchange.earlier import EarlierResponses
from backproof.exchange.label import NAME, Label
from backproof.exchange.requests import encode_request, file_name
from backproof.judge.targets import targets
from backproof.model.case import prepare
from backproof.model.features import as_sent, features_of
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError, Unsupported
from backproof.system.files import write_atomically


class Exported(NamedTuple):
    requests: int
    earlier: EarlierResponses
    """The responses to them that had to be moved aside."""
    left_out: int
    """Cases that need a feature that was not named."""


def export_requests(
    suite: Suite,
    ids: Sequence[str],
    dtypes: Sequence[str],
    out: Path,
    *,
    with_expected: bool,
    features: tuple[str, ...] = (),
) -> Exported:
    count, earlier, refusals = 0, EarlierResponses(out), []
    for golden in map(suite.load, ids):
        try:
            case = as_sent(golden.case, features)
        except Unsupported:
            refusals.append(golden.case)
            continue
        for dtype in (dtype for dtype in dtypes if dtype in golden.dtypes):
            expected = targets(golden, dtype) if with_expected else ()
            data = encode_request(prepare(case, dtype), dtype, expected)
            earlier.move_aside(file_name(case.id, dtype, "response"))
            write_atomically(out / file_name(case.id, dtype, "request"), data)
            count += 1
    if not count and refusals:
        needed = ",".join(sorted(features_of(refusals[0])))
        raise BackproofError(f"{refusals[0].id} needs --features {needed}")
    if not count:
        raise BackproofError(f"none of these cases is offered in {' or '.join(dtypes)}")
    write_atomically(out / NAME, msgspec.json.encode(Label(suite.editions.latest, features)))
    return Exported(count, earlier, len(refusals))
