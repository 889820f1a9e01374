"""Mounts that only one command sees, and that end with it."""

import shutil
import subprocess
import tempfile
from functools import cache


def in_namespace(script, *arguments):
    return ["unshare", "--map-root-user", "--mount", "bash", "-ec", script, "bash", *arguments]


@cache
def can_mount():
    with tempfile.TemporaryDirectory() as folder:
        command = in_namespace('mount -t tmpfs probe "$1"', folder)
        found = shutil.which("unshare")
        return bool(found) and not subprocess.run(command, capture_output=True).returncode
