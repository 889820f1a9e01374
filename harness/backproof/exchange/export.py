"""Write a suite's requests to a folder."""

from collections.abc import Sequence
from pathlib import Path

from backproof.exchange.earlier import EarlierResponses
from backproof.exchange.requests import encode_request, file_name
from backproof.judge.targets import targets
from backproof.model.case import prepare
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError
from backproof.system.files import write_atomically


def export_requests(
    suite: Suite, ids: Sequence[str], dtypes: Sequence[str], out: Path, *, with_expected: bool
) -> tuple[int, EarlierResponses]:
    """Return how many were written, and the responses to them that had to be moved aside."""
    count, earlier = 0, EarlierResponses(out)
    for golden in map(suite.load, ids):
        for dtype in (dtype for dtype in dtypes if dtype in golden.dtypes):
            expected = targets(golden, dtype) if with_expected else ()
            data = encode_request(prepare(golden.case, dtype), dtype, expected)
            earlier.move_aside(file_name(golden.case.id, dtype, "response"))
            write_atomically(out / file_name(golden.case.id, dtype, "request"), data)
            count += 1
    if not count:
        raise BackproofError(f"none of these cases is offered in {' or '.join(dtypes)}")
    return count, earlier
