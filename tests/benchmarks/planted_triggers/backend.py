"""The NumPy backend with one bug, or with none."""

from copy import copy

from backproof.backends.numpy import NumpyBackend
from backproof.backends.numpy.layer import Stored
from backproof.interface.op_backend import Layer
from backproof.model.options import op_of, rule_of
from backproof.system.errors import BackproofError

from .bugs import BUGS
from .sites import Update, Use, sites_of_case


class PlantedBackend(NumpyBackend):
    """The bugs are in the kernels for one device, so a run on a mesh is always right."""

    triggered = ()
    """The sites of the running case at which the bug's trigger holds."""

    def __init__(self, bug=None):
        if bug is not None and bug not in BUGS:
            raise BackproofError(f"no planted bug is named {bug!r}. Known: {', '.join(BUGS)}.")
        self.bug = BUGS.get(bug)

    def run(self, case, dtype):
        running = copy(self)
        running.layers = {}
        if self.bug and not (case.mesh or self.mesh):
            running.triggered = list(filter(self.bug.triggered_by, sites_of_case(case)))
        return NumpyBackend.run(running, case, dtype)

    def make_layer(self, node, dtype):
        layer = super().make_layer(node, dtype)
        uses = {s.number: s for s in self.triggered if isinstance(s, Use) and s.node == node}
        if uses:
            wrong = self.bug.wrong(node, op_of(node), self.arithmetic(dtype))
            layer = Dispatch(layer, Stored(wrong), uses, self.layers)
        self.layers[node.name] = layer
        return layer

    def make_updater(self, optimizer, state):
        site = next((site for site in self.triggered if isinstance(site, Update)), None)
        if site is None:
            return super().make_updater(optimizer, state)
        wrong = self.bug.wrong(optimizer, state, rule_of(optimizer), self.arithmetic)
        wrong.site = site
        return wrong


class Dispatch(Layer):
    """Picks the wrong kernel in the steps that are in `uses`, and the right one in the others.

    The wrong one gets its `use`, and as `producer` the layer that computed its `x`, if any did.
    """

    def __init__(self, right, wrong, uses, layers):
        super().__init__(right.node, right.dtype)
        self.right, self.wrong, self.uses, self.layers = right, wrong, uses, layers
        self.number, self.picked = 0, right

    @property
    def layer(self):
        return self.picked.layer

    def forward(self, inputs, weights, training):
        use = self.uses.get(self.number)
        self.number += 1
        self.picked = self.wrong if use else self.right
        if use:
            producer = use.producer("x")
            self.layer.use = use
            self.layer.producer = producer and self.layers[producer.name].layer
        return self.picked.forward(inputs, weights, training)

    def backward(self, upstream):
        return self.picked.backward(upstream)
