"""Gather the cases that scripts define."""

import importlib
import pkgutil
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from backproof.explore.drafts import DRAWN_ID
from backproof.model.case import Case
from backproof.model.recipe import Recipe
from backproof.model.validity import check_id
from backproof.store.suite import Suite
from backproof.system.errors import BackproofError, InvalidCase
from backproof.system.scripts import import_file, locate, summarise
from backproof_gen import cases as scripts
from backproof_gen import large


def built_in_cases() -> dict[str, Case]:
    return by_id(case for m in _scripts(scripts, "cases") for case in _cases_of(m, m.__name__))


def built_in_recipes() -> dict[str, Recipe]:
    return {one.spec.id: one for script in _scripts(large, "recipes") for one in script.recipes()}


def drawn_cases(suite: Suite) -> dict[str, Case]:
    """No script defines what `explore` found, so its goldens stand for themselves."""
    return {id: suite.load(id).case for id in suite.on_disk() if DRAWN_ID.fullmatch(id)}


def _scripts(package: ModuleType, function: str) -> list[ModuleType]:
    names = (info.name for info in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    return [m for m in map(importlib.import_module, names) if callable(getattr(m, function, None))]


def cases_from_script(path: Path) -> dict[str, Case]:
    try:
        return by_id(_cases_of(import_file(path), str(path)))
    except BackproofError as error:
        raise type(error)(f"{error}{locate(error)}") from None
    except (Exception, SystemExit) as error:
        raise BackproofError(f"{path} failed: {summarise(error)}") from error


def _cases_of(module: ModuleType, name: str) -> list[Case]:
    cases = list(module.cases()) if callable(getattr(module, "cases", None)) else []
    if not cases or not all(isinstance(case, Case) for case in cases):
        raise BackproofError(f"{name} needs a function cases() that yields backproof_gen.case(...)")
    return cases


def by_id(cases: Iterable[Case]) -> dict[str, Case]:
    found: dict[str, Case] = {}
    for case in cases:
        try:
            check_id(case.id)
        except InvalidCase as error:
            raise InvalidCase(f"invalid case {case.id!r}: {error}") from None
        # Ids that differ only in case would be one file on macOS and Windows.
        if found.setdefault(case.id.lower(), case) is not case:
            raise BackproofError(f"two cases have the id {case.id}")
    return {case.id: case for case in found.values()}
