"""Give goldens of format 1 a scale for each element, and keep all else that they hold."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from backproof.generate.element_scales import with_element_scales
from backproof.runner.pool import spread
from backproof.runner.worker import Lost, Worker
from backproof.store.codec import encode
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError


class Upgrader:
    """Lives in a worker."""

    def __init__(self, folder: Path) -> None:
        self._suite = Suite(folder)

    def upgraded(self, id: str) -> bytes | None:
        """Imported values are too coarse to measure noise against, so those goldens stay."""
        golden = self._suite.load(id)
        if golden.element_scales or "float64" not in golden.dtypes:
            return None
        return encode(with_element_scales(golden))


def upgrade(suite: Suite, ids: Sequence[str], jobs: int) -> Iterator[bool]:
    """Yield, for each golden, whether it was written."""

    def work(worker: Worker, id: str) -> tuple[str, bytes | None]:
        try:
            return id, worker.call("upgraded", id)
        except Lost as lost:
            raise BackproofError(f"upgrading {id}: {lost}\n{worker.output}") from None

    with ExitStack() as stack:
        workers = []
        for _ in range(min(jobs, len(ids))):
            workers.append(Worker("the upgrade", f"{__name__}:Upgrader", suite.folder))
            stack.callback(workers[-1].close, at_once=True)
        for id, data in spread(ids, workers, work):
            if data:
                suite.save(id, data)
            yield bool(data)
