"""Load a .keras file in Keras's safe mode, and translate it. This lives in a worker process."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from backproof.model.case import Case
from backproof.system.errors import BackproofError
from backproof_gen.keras_backend.backend import load_on_tensorflow
from backproof_gen.keras_models.request import Request

_SAVE = "model.save('model.keras')"


def read_config(path: Path) -> Any:
    """Refuse what is no whole .keras file, without the wait for a framework."""
    try:
        with path.open("rb") as file:
            if file.read(4) == b"\x89HDF":
                raise BackproofError(
                    f"{path} is in Keras's old HDF5 format, which is not read. If you trust it, "
                    f"convert it: model = keras.saving.load_model({path.name!r}); {_SAVE}"
                )
            with zipfile.ZipFile(file) as archive:
                if damaged := archive.testzip():
                    raise ValueError(f"{damaged} fails its checksum")
                return json.loads(archive.read("config.json"))
    except BackproofError:
        raise
    except OSError as error:
        raise BackproofError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # zipfile, zlib and json each have their own
        raise BackproofError(
            f"{path} is damaged, or is neither a .keras file nor a .py script ({error}). "
            f"Write a model with {_SAVE}."
        ) from None


class Loader:
    def __init__(self) -> None:
        # This sets Keras up, or says what to install.
        load_on_tensorflow()

    def case(self, path: Path, config: Any, request: Request) -> Case:
        from keras.src.saving.saving_lib import load_model

        from backproof_gen.keras_models.translation import refusal, translate
        from backproof_gen.keras_models.versions import restore_meaning

        try:
            # Given a name, Keras would choose a format, or a download, by its spelling.
            with path.open("rb") as file:
                model = load_model(file, custom_objects=None, safe_mode=True)
        except Exception as error:
            if lacks := list(_lacks(config)):
                raise refusal(str(path), lacks) from None
            cause = str(error).strip().partition("\n")[0][:300]
            raise BackproofError(
                f"Keras cannot load {path}: {cause} Write it again with Keras 3's {_SAVE}."
            ) from None
        if lacks := restore_meaning(model, _saved_by(path)):
            raise refusal(str(path), lacks)
        case = translate(model, request)
        if (saved := _saved_iterations(path)) > int(model.optimizer.iterations.numpy()):
            # Keras only warns of this, and does so for every untrained model too.
            raise BackproofError(
                f"{path} was saved after {saved} updates, but Keras skips its optimizer's state, "
                "which does not fit the weights that are trainable now. Something was frozen or "
                "unfrozen. To record from a fresh optimizer, compile the model with a new one and "
                "save it again."
            )
        return case


def _saved_by(path: Path) -> str:
    """The version of Keras, or nothing if the file does not say."""
    with zipfile.ZipFile(path) as archive:
        try:
            return str(json.loads(archive.read("metadata.json"))["keras_version"])
        except (KeyError, TypeError, ValueError):
            return ""


def _saved_iterations(path: Path) -> int:
    """An optimizer's first variable counts its updates. Returns 0 if the file has none."""
    name = "optimizer/vars/0"
    with zipfile.ZipFile(path) as archive:
        if "model.weights.h5" not in archive.namelist():
            return 0
        with archive.open("model.weights.h5") as file, h5py.File(file) as weights:
            return int(weights[name][()]) if name in weights else 0


def _lacks(entry: Any, key: str = "") -> Iterator[str]:
    """What the configuration of a model that does not load shows that we lack."""
    from backproof_gen.keras_models.walk import LAYERS, MODELS

    if isinstance(entry, list):
        for item in entry:
            yield from _lacks(item, key)
    elif isinstance(entry, dict):
        kind, config = entry.get("class_name"), entry.get("config")
        name = config.get("name", key) if isinstance(config, dict) else config
        own = str(entry.get("module")).startswith("keras")
        if "module" in entry and not own:
            yield f"{name} (custom {kind}): your own code, which is never loaded from a file"
        elif key == "layers" and kind not in (*LAYERS, *MODELS, "InputLayer"):
            yield f"{name} ({kind}): no op expresses it"
        else:
            for inner, item in entry.items():
                yield from _lacks(item, inner)
