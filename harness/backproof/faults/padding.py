"""A bug in the kernel that pads a convolution's input."""

from backproof.backends.numpy.convolution import Conv
from backproof.faults.fault import Fault
from backproof.faults.injection import injecting
from backproof.ops import convolution
from backproof.tensors.arrays import Array, Tensors


class LateSamplesSkipped(Conv):
    def product_back(self, dz: Array) -> Tensors:
        gradients = super().product_back(dz)
        gradients["x"][2**16 :] = 0
        return gradients


FAULT = Fault(
    id="conv-replicate-padding-stops-at-16-bits",
    explanation="The backward pass of replicate padding leaves out the samples from 65,536 on.",
    hint="Count samples in 32 bits, and split a launch that exceeds the grid's limit.",
    source="https://github.com/pytorch/pytorch/issues/135447",
    **injecting(
        LateSamplesSkipped,
        convolution.Conv,
        lambda op: op.padding_mode == "replicate",
        backward=True,
    ),
)
