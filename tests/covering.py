"""Few cases that together use every op, optimizer and loss with each trait that any case has.

`make test` gives these to the slow frameworks, and `make matrix` gives them all the cases.
"""

from functools import cache

from backproof.model.traits import subjects
from backproof.store.suite import Suite

SUITE = Suite()


@cache
def survey(id):
    """A case's traits, and roughly what it costs a framework that runs it eagerly."""
    golden = SUITE.load(id)
    traits = {
        (kind, phrase)
        for kind, found in subjects(golden.case).items()
        for phrase in ("", *(trait.phrase for trait in found))
    }
    return traits, 20 + sum(map(len, golden.plans))


def covering(ids=None):
    """A greedy cover of the traits of these cases, or of all."""
    ids = ids or SUITE.ids
    left, chosen = set().union(*(survey(id)[0] for id in ids)), []
    while left:
        chosen.append(max(ids, key=lambda id: len(survey(id)[0] & left) / survey(id)[1]))
        left -= survey(chosen[-1])[0]
    return sorted(chosen)
