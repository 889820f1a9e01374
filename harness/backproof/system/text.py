"""Put what a backend or a file gave into words that are harmless wherever they are shown."""

import re
import signal
from contextlib import suppress

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """Spell out control characters, which could rewrite a terminal or break an XML file."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shortened(text: str, limit: int = 2000) -> str:
    """Keep both ends: a message leads with its point, and a traceback ends with it."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"


def without_numbers(text: str) -> str:
    """So that messages which differ only in a size or an address are equal."""
    return re.sub(r"0x[0-9a-f]+|-?\d[\d.e+-]*", "N", text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    return f"was killed by signal {-code}"
