"""A blind test of the diagnosis: 128 bugs, written without sight of the known faults.

`formulas` writes ops and optimizers out in PyTorch, with a name for each intermediate value. A bug
in `bugs` replaces one of those values. `run.py` checks a batch of them.
"""
