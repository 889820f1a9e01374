"""Near-name hints for error messages."""

from collections.abc import Iterable


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest names, with a leading space, or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""
