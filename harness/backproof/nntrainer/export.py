"""Write an `.ini` and an `.info` for each case that nntrainer can express."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backproof.nntrainer.dialects import CURRENT
from backproof.nntrainer.info import MAX_FILE, encode_info
from backproof.nntrainer.writing import format_network, format_test_settings, network_of
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError, Unsupported
from backproof.system.files import read_bytes, write_atomically
from backproof.tensors.names import without_family

SIGNATURE = "# Written by backproof from {}\n\n"


@dataclass
class Exported:
    written: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """For each model that nntrainer cannot express, the first obstacle."""
    not_models: list[str] = field(default_factory=list)


def export_models(suite: Suite, ids: Sequence[str], out: Path, dialect: str = CURRENT) -> Exported:
    """Writes nothing if a file is in the way that is not an earlier export of the same case."""
    done = Exported()
    files: dict[Path, bytes] = {}
    for id in ids:
        golden = suite.load(id)
        if not (golden.case.loss and golden.case.optimizer):
            done.not_models.append(id)
            continue
        try:
            network = network_of(golden.case)
            text, data = format_network(network, dialect), encode_info(golden, network)
        except Unsupported as reason:
            done.left_out[id] = str(reason)
            continue
        signature = SIGNATURE.format(id).encode()
        ini, info = (out / f"{without_family(id)}.{suffix}" for suffix in ("ini", "info"))
        if ini in files:
            raise BackproofError(f"{id} and another case both need {ini}. Export them apart.")
        settings = format_test_settings(network, len(golden.case.steps))
        pair = {ini: signature + (settings + text).encode(), info: data}
        if not (ini.exists() and read_bytes(ini, MAX_FILE).startswith(signature)):
            for path, new in pair.items():
                if path.exists() and read_bytes(path, MAX_FILE) != new:
                    raise BackproofError(
                        f"{path} is not an export of {id}. Move it, or choose another --out."
                    )
        files |= pair
        done.written.append(id)
    for path, data in files.items():
        write_atomically(path, data)
    return done
