"""Tell the scaffolded workflow where this backproof was installed from."""

import json
from importlib import metadata
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

_SOURCE = 'SOURCE: "{}"'
_CHECK = "      - name: Check the backend\n"
# All else is percent-encoded, so a URL cannot end its YAML string or start a `${{ expression }}`.
_PLAIN = "/:@%+[]"


def fill_workflow(template: str, packages: str = "") -> str:
    """Write the source into the template, which without one stops with a message."""
    if packages:
        install = f"      - name: Install the framework\n        run: pip install {packages}\n"
        template = template.replace(_CHECK, install + _CHECK)
    return template.replace(_SOURCE.format(""), _SOURCE.format(installed_from()))


def installed_from() -> str:
    """Installers record an origin other than an index in direct_url.json (PEP 610)."""
    try:
        origin = metadata.distribution("backproof").read_text("direct_url.json")
        return _pinned_url(json.loads(origin)) if origin else ""
    except (metadata.PackageNotFoundError, ValueError, KeyError):
        return ""


def _pinned_url(origin: dict[str, Any]) -> str:
    """A URL for pip without credentials, or nothing if another machine could not use it."""
    parts = urlsplit(origin["url"])
    # A query may be a token, and the address may mean nothing without it.
    if parts.scheme not in ("https", "http", "git", "ssh") or parts.query:
        return ""
    user = "git@" if (parts.scheme, parts.username) == ("ssh", "git") else ""
    url = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    details = {
        "sha256": origin.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": origin.get("subdirectory"),
    }
    fragment = urlencode({k: v for k, v in details.items() if v}, safe="/", quote_via=quote)
    return quote(url, safe=_PLAIN) + (f"#{fragment}" if fragment else "")
