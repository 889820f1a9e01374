"""Few cases that together use every op, optimizer and loss with each trait that any case has.

`make test` gives these to the slow frameworks, and `make matrix` gives them all the cases.
"""

from functools import cache

from backproof.model.traits import subjects
from backproof.store.suite import Suite


@cache
def traits_by_case():
    suite = Suite()
    return {
        id: {
            (kind, phrase)
            for kind, traits in subjects(suite.load(id).case).items()
            for phrase in ("", *(trait.phrase for trait in traits))
        }
        for id in suite.ids
    }


def covering(ids=None):
    """A greedy cover of the traits of these cases, or of all."""
    traits = {id: traits_by_case()[id] for id in ids or traits_by_case()}
    left, chosen = set().union(*traits.values()), []
    while left:
        chosen.append(max(traits, key=lambda id: len(traits[id] & left)))
        left -= traits[chosen[-1]]
    return sorted(chosen)
