"""Notice a case that trains, but whose golden would accept any backward pass."""

from backproof.model.case import Case


def missing_gradients(case: Case) -> str | None:
    """Say what is wrong and how to mend it. A case of inference steps alone is meant so."""
    training = [step for step in case.steps if step.mode == "train"]
    if not training or any(s.updates or (s.checked and s.differentiates) for s in training):
        return None
    if any(step.differentiates for step in training):
        mend = "Only steps with checked=False have a backward pass; check one of them."
    else:
        mend = (
            f'Give a step "{case.nodes[-1].name}/upstream/y": Draw(), or give the case a loss. '
            'If only the forward pass is meant, write step(..., mode="infer").'
        )
    return (
        f"{case.id} has a train step but records no gradient, so any backward pass conforms. {mend}"
    )
