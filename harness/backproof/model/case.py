"""A case with its arrays, as a backend receives it."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import asdict, replace

from backproof.model.spec import Node, Spec, StepSpec, declaration_of
from backproof.tensors.arrays import Array, Gradient, SparseRows, Tensors, is_integer
from backproof.tensors.dtypes import HALF, numpy_dtype
from backproof.tensors.names import parse, role, role_of, select, weight_of, with_role
from backproof.tensors.strides import laid_out


class Step(StepSpec, frozen=True, kw_only=True, eq=False):
    tensors: Tensors = {}
    """`<node>/input/*`, `<node>/upstream/*` and `label`; in an optimizer case `<node>/grad/*`,
    and `<node>/rows/*` for a gradient that is sparse."""

    def inputs(self, node: str) -> Tensors:
        return select(self.tensors, node, "input")

    def upstream(self, node: str) -> Tensors:
        """The gradients given for a node's outputs. An absent one is zero."""
        return select(self.tensors, node, "upstream")

    @property
    def differentiates(self) -> bool:
        """Whether the step has a backward pass."""
        return self.mode == "train" and any(role(name).seeds_gradient for name in self.tensors)

    @property
    def updates(self) -> bool:
        return self.learning_rate is not None


class Case(Spec, frozen=True, kw_only=True, eq=False):
    steps: tuple[Step, ...] = ()
    initial: Tensors = {}
    """`<node>/weight/*`, and where the case gives them `<node>/master/*` and `<node>/slot/*`."""

    @property
    def weights(self) -> Tensors:
        """The initial weights, under their full names."""
        return {k: v for k, v in self.initial.items() if role_of(k) == "weight"}

    @property
    def trained(self) -> Tensors:
        """The initial weights that are not frozen."""
        return {k: v for k, v in self.weights.items() if k not in self.frozen}

    def optimizer_state(self) -> dict[str, Tensors]:
        """For each trained weight, its initial `weight` and any given `master` and slots."""
        state: dict[str, Tensors] = {name: {} for name in self.trained}
        for name, value in self.initial.items():
            if name not in self.frozen:
                state[weight_of(name)][parse(name).part or role_of(name)] = value
        return state

    def gradients(self, step: Step) -> dict[str, Gradient]:
        """The gradients that a step of an optimizer case gives, under their weights' names."""
        given: dict[str, Gradient] = {}
        for name, weight in self.weights.items():
            if name in step.no_grad:
                continue
            values = step.tensors[with_role(name, "grad")]
            rows = step.tensors.get(with_role(name, "rows"))
            given[name] = values if rows is None else SparseRows(rows, values, weight.shape)
        return given

    def dtype_of(self, tensor: str, dtype: str) -> str:
        """The dtype in which a floating-point tensor is held during a run in `dtype`."""
        if dtype in HALF and role(tensor).follows_weight:
            weight = weight_of(tensor)
            behind_master = (
                role_of(tensor) in ("master", "slot")
                and with_role(weight, "master") in self.initial
            )
            if behind_master or weight in self.float32:
                return "float32"
        return dtype


def carried_ports(case: Case, step: Step) -> Iterator[tuple[Node, str, str]]:
    """Each input that a step takes from the one before, and the output that fills it."""
    for node in case.nodes:
        for port, output in declaration_of(node).carries.items():
            state = declaration_of(node).inputs[port].kind == "state"
            if f"{node.name}/input/{port}" not in step.tensors if state else step.carry:
                yield node, port, f"{node.name}/output/{output}"


def passed_on(case: Spec) -> set[str]:
    """The outputs that a later node or the loss reads, and their upstream gradients."""
    read = {source for node in case.nodes for source in node.sources.values()}
    read |= {f"{node.name}/output/y" for node in case.nodes[-1:] if case.loss}
    return read | {with_role(name, "upstream") for name in read}


def has_empty_tensors(case: Case) -> bool:
    given = (case.initial, *(step.tensors for step in case.steps))
    return any(not value.size for tensors in given for value in tensors.values())


def has_masters(case: Case) -> bool:
    return any(role_of(name) == "master" for name in case.initial)


def spec_of(case: Case) -> Spec:
    steps = tuple(
        StepSpec(**{field: getattr(step, field) for field in StepSpec.__struct_fields__})
        for step in case.steps
    )
    fields = {field: getattr(case, field) for field in Spec.__struct_fields__}
    return Spec(**{**fields, "steps": steps})


def map_arrays(case: Case, change: Callable[[str, Array], Array]) -> Case:
    """Return the case with each array replaced by `change(name, array)`."""

    def changed(tensors: Tensors) -> Tensors:
        return {name: change(name, value) for name, value in tensors.items()}

    steps = tuple(replace(step, tensors=changed(step.tensors)) for step in case.steps)
    return replace(case, initial=changed(case.initial), steps=steps)


def prepare(case: Case, dtype: str) -> Case:
    """Copy a case for one run: arrays in the run's dtype and with the strides it asks for."""

    def convert(name: str, value: Array) -> Array:
        target = value.dtype if is_integer(value) else numpy_dtype(case.dtype_of(name, dtype))
        converted = value.astype(target, order="C")
        return laid_out(converted, case.strides[name]) if name in case.strides else converted

    if dtype not in HALF:  # Only a 16-bit weight has a master copy.
        case = replace(
            case, initial={k: v for k, v in case.initial.items() if role_of(k) != "master"}
        )
    return map_arrays(case, convert)


def assemble(spec: Spec, initial: Tensors, tensors: Sequence[Tensors]) -> Case:
    """Join a spec and its arrays: the initial ones, and those of each step."""
    steps = tuple(
        Step(**asdict(step), tensors=given) for step, given in zip(spec.steps, tensors, strict=True)
    )
    return Case(**{**asdict(spec), "steps": steps}, initial=initial)
