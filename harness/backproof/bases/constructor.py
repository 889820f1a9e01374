"""Match an optimizer's arguments to a rule's options, and list what they leave open."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any, TypeAlias

import msgspec
from msgspec import inspect as types

from backproof.bases.signatures import BY_NAME, is_required, name_of
from backproof.ops import OPTIMIZERS
from backproof.ops.declaration import declared, defaults
from backproof.ops.optimizers import Rule
from backproof.system.errors import BackproofError, InvalidCase

Options: TypeAlias = dict[str, Any]
Convention: TypeAlias = Mapping[str, Any]
"""An answer to each of a constructor's `questions`."""

RATES = ("lr", "learning_rate")
FIRST_RATE = 1e-3
"""For a constructor. Each step then sets its own, as a scheduler does."""
SPELLINGS = {
    "beta1": ("b1",),
    "beta2": ("b2",),
    "epsilon": ("eps",),
    "rho": ("alpha", "decay"),
    "momentum": ("beta",),
    "l2": ("weight_decay",),
    "trust_decay": ("weight_decay",),
    "initial_accumulator": ("initial_accumulator_value",),
    "decay_exponent": ("decay_rate", "beta2_decay"),
    "clip_threshold": ("clipping_threshold", "d"),
    "min_factored_size": ("min_dim_size_to_factor",),
}
"""PyTorch's and optax's names for options. The reference's own come first."""
TUPLES = {
    "betas": ("beta1", "beta2"),
    "eps": ("epsilon", "min_scale"),
    "ns_coefficients": ("ns_a", "ns_b", "ns_c"),
    "ns_coeffs": ("ns_a", "ns_b", "ns_c"),
}
DECAY, DECOUPLED = "weight_decay", "decoupled"
LOOP = frozenset(defaults(Rule)) - {"l2", DECAY}
"""What a training loop does around an optimizer: scaling, clipping and resuming."""


def field_types(kind: str) -> dict[str, Any]:
    """The types of the options that are the optimizer's work."""
    info: Any = types.type_info(OPTIMIZERS[kind])
    own = (field for field in info.fields if field.name not in LOOP)
    return {f.name: f.type.type if isinstance(f.type, types.Metadata) else f.type for f in own}


class Constructor:
    """A class or function that makes an optimizer, read as one of our rules."""

    def __init__(
        self, kind: str, function: Callable[..., Any], parameters: Mapping[str, Parameter]
    ) -> None:
        self.kind, self.function, self.name = kind, function, name_of(function)
        self.types, self.defaults = field_types(kind), defaults(OPTIMIZERS[kind])
        self.given = {k: v.default for k, v in parameters.items() if v.kind in BY_NAME}
        self.rate = next((name for name in RATES if name in self.given), None)
        self.tuples = {k: v for k, v in TUPLES.items() if self._is_tuple(k, v)}
        self.taken = {option: k for k, options in self.tuples.items() for option in options}
        """For each option that it takes, the argument."""
        for option in self.types:
            for spelling in (option, *SPELLINGS.get(option, ())):
                if spelling in self.given:
                    self.taken.setdefault(option, spelling)
        self.decays = [option for option, argument in self.taken.items() if argument == DECAY]
        self.switches = [option for option in self.taken if self._is_switch(option)]
        self._validate(parameters)
        self.questions = dict(self._questions())
        """What the arguments leave open, each with its possible answers, the usual one first."""

    def _is_tuple(self, argument: str, options: tuple[str, ...]) -> bool:
        if argument not in self.given or not self.types.keys() >= set(options):
            return False
        also_single = any(argument in spellings for spellings in SPELLINGS.values())
        return isinstance(self.given[argument], tuple | list) or not also_single

    def _is_switch(self, option: str) -> bool:
        """A flag that turns on one of several named values, as `amsgrad=True` does."""
        named = isinstance(self.types[option], types.LiteralType)
        return named and isinstance(self.given[self.taken[option]], bool)

    def _validate(self, parameters: Mapping[str, Parameter]) -> None:
        for option in self.types:
            if self.defaults[option] is msgspec.NODEFAULT and option not in self.taken:
                packed = (name for name, options in TUPLES.items() if option in options)
                names = dict.fromkeys([option, *SPELLINGS.get(option, ()), *packed])
                raise BackproofError(
                    f"as {self.kind}, {self.name} must take an argument {' or '.join(names)}"
                )
        for name, parameter in parameters.items():
            if is_required(parameter) and name not in (self.rate, *self.taken.values()):
                raise BackproofError(
                    f"{self.name} needs {name}, which is no option of {self.kind}. "
                    "Give it a value with functools.partial."
                )

    def _questions(self) -> Iterator[tuple[str, list[Any]]]:
        if self.decays:
            # A class that calls itself AdamW has promised which decay it has.
            promised = re.search(rf"(?i:{self.kind}_?w)(?![a-z])", self.name.partition("(")[0])
            others = [] if promised else [name for name in self.decays if name != DECAY]
            yield DECAY, [DECOUPLED, *others]
        for option, kind in self.types.items():
            usual = self.defaults[option]
            others = [v for v in getattr(kind, "values", ()) if v != usual]
            if option in self.switches:
                yield option, others
            elif option in self.taken:
                continue
            elif isinstance(kind, types.BoolType):
                yield option, [usual, not usual]
            elif others:
                yield option, [usual, *others]
            elif self._is_off_at_zero(option):
                yield option, [usual, 0.0]

    def _is_off_at_zero(self, option: str) -> bool:
        """A term that is there by default, and that 0 takes out of the rule altogether."""
        on = self.defaults[option] not in (0, msgspec.NODEFAULT)
        return on and getattr(self.types[option], "ge", None) == 0

    def others(self) -> Options:
        """The flags and numbers that it takes and the rule lacks, with their defaults."""
        known = {self.rate, *self.taken.values()}
        return {
            k: v for k, v in self.given.items() if k not in known and isinstance(v, int | float)
        }

    def lacks(self, options: Options) -> list[str]:
        """The numbers that a case sets and that it has no argument for."""
        free = (k for k in self.types if k not in self.taken and k not in self.questions)
        lacking = [option for option in free if options[option] != self.defaults[option]]
        # An argument's 0 need not take its term out.
        lacking += [f"{k}=0" for k in self.taken if self._is_off_at_zero(k) and not options[k]]
        if len(used := [option for option in self.decays if options[option]]) > 1:
            lacking.append(f"{' and '.join(used)} together")
        return lacking

    def arguments(self, options: Options) -> Options:
        """The keyword arguments that ask for these options, as far as arguments can."""
        values = {argument: options[option] for option, argument in self.taken.items()}
        values |= {k: tuple(options[option] for option in v) for k, v in self.tuples.items()}
        values |= {self.taken[k]: options[k] != self.defaults[k] for k in self.switches}
        # PyTorch writes a power such as t^-0.8 with its sign.
        exponent = self.taken.get("decay_exponent")
        if exponent and isinstance(self.given[exponent], float) and self.given[exponent] < 0:
            values[exponent] *= -1
        if self.decays:
            values[DECAY] = max(options[option] for option in self.decays)
        return {name: value for name, value in values.items() if value != self.given[name]}

    def computed(self, options: Options, convention: Convention) -> Options:
        """What it computes when it is asked for these options, if it follows this convention."""
        changed = dict(options)
        for question, answer in convention.items():
            if question == DECAY:
                changed |= dict.fromkeys(self.decays, 0.0)
                rate = max(options[option] for option in self.decays)
                changed[DECAY if answer == DECOUPLED else answer] = rate
            elif question not in self.switches or options[question] != self.defaults[question]:
                # A flag does nothing without what it needs, as Nesterov's without momentum.
                with suppress(InvalidCase):
                    declared(OPTIMIZERS, self.kind, changed | {question: answer})
                    changed[question] = answer
        return changed
