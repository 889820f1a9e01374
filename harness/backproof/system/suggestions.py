"""Near-name hints for error messages."""

from collections.abc import Iterable


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest names, with a leading space, or nothing."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    near = [by_lower[name] for name in get_close_matches(word.lower(), by_lower, n=3)]
    return f" Did you mean {' or '.join(near)}?" if near else ""
