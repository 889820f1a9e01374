"""The catalogue of bugs, each re-created on top of the NumPy backend."""

from backproof.faults import (
    arrays,
    attention,
    backpropagation,
    convolution,
    gru,
    optimizer_conventions,
    optimizer_slips,
    optimizers,
    parameter_storage,
    precision,
    recurrent_conventions,
    recurrent_weights,
    sequences,
    sizes,
    vocabulary,
)
from backproof.faults.fault import Fault
from backproof.system.tables import gathered

CATALOGUE: tuple[Fault, ...] = (
    *backpropagation.FAULTS,
    *sequences.FAULTS,
    *gru.FAULTS,
    *recurrent_weights.FAULTS,
    *recurrent_conventions.FAULTS,
    *optimizers.FAULTS,
    *optimizer_conventions.FAULTS,
    *optimizer_slips.FAULTS,
    *parameter_storage.FAULTS,
    *convolution.FAULTS,
    *vocabulary.FAULTS,
    *attention.FAULTS,
    *arrays.FAULTS,
    *precision.FAULTS,
    *gathered(__file__, __package__, "TABLE").values(),
)
FAULTS: dict[str, Fault] = {fault.id: fault for fault in CATALOGUE}
LARGE_FAULTS: dict[str, Fault] = {fault.id: fault for fault in sizes.FAULTS}
"""An audit leaves these out unless it has large cases."""
LARGE_FAULTS |= gathered(__file__, __package__, "LARGE_TABLE")
