"""Give goldens of format 1 a scale for each element, and keep all else that they hold."""

from collections.abc import Iterator, Sequence
from functools import partial

from backproof.generate.element_scales import with_element_scales
from backproof.runner.pool import call_each
from backproof.runner.worker import Lost, Worker
from backproof.store.codec import encode
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError


class Upgrader(Suite):
    """Lives in a worker."""

    def upgraded(self, id: str) -> bytes | None:
        """Imported values are too coarse to measure noise against, so those goldens stay."""
        golden = self.load(id)
        if golden.element_scales or "float64" not in golden.dtypes:
            return None
        return encode(with_element_scales(golden))


def upgrade(suite: Suite, ids: Sequence[str], jobs: int) -> Iterator[bool]:
    """Yield, for each golden, whether it was written."""
    start = partial(Worker, "the upgrade", f"{__name__}:Upgrader", suite.folder)
    for id, answer in call_each(start, jobs, {id: ("upgraded", id) for id in ids}):
        if isinstance(answer, Lost):
            raise BackproofError(f"upgrading {id}: {answer}")
        if answer:
            suite.save(id, answer)
        yield bool(answer)
