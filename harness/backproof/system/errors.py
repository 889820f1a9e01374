"""The exceptions that cross module boundaries."""


class BackproofError(Exception):
    """Bad input or a missing dependency. The CLI prints the message and exits with 2."""


class InvalidCase(BackproofError):
    """A case contradicts the declaration of one of its ops, or itself."""


class Refused(BackproofError):
    """A golden cannot be trusted, so it is not written."""


class NewerFormat(BackproofError):
    """A file was written by a later release. It is not damaged, and must not be overwritten."""


class Unsupported(Exception):
    """Raised by a backend for a case that it cannot run. The message says why."""


class Malformed(Exception):
    """A backend's answer is not arrays by name. The case's status is `error`."""


class Crashed(Exception):
    """A program that a backend started has died. The case's status is `crash`."""
