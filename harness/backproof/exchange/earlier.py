"""Keep responses from before an export from being taken for answers to it.

Nothing in a response tells its age: a request's id depends only on the case, a right runner writes
the same bytes again, and copying changes a file's times. So the export moves them out of the way.
"""

import shutil
from itertools import count
from pathlib import Path

from backproof.system.errors import BackproofError

EARLIER = "earlier-responses"


class EarlierResponses:
    """Each export has a folder of its own for them, so none is ever overwritten."""

    def __init__(self, out: Path) -> None:
        self.out, self.count = out, 0
        self._numbered = (out / EARLIER / str(number) for number in count(1))
        self.folder: Path | None = None

    def move_aside(self, name: str) -> None:
        """`name` is relative to the export's folder, and need not exist."""
        path = self.out / name
        try:
            if not path.is_file():
                return
            self.folder = self.folder or next(f for f in self._numbered if not f.exists())
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, self.folder / name)
        except OSError as error:
            raise BackproofError(
                f"cannot move the earlier response {path} to {self.out / EARLIER}: {error.strerror}"
            ) from None
        self.count += 1
