"""Recurrent options in combination. Each name is made of the words in `recurrent_words`.

The rows are covering arrays, so removing one may uncover a combination. Ids are permanent: cover
a new option with new rows.
"""

from collections.abc import Iterator

from backproof import Case
from backproof_gen.cases.recurrent_words import recurrent_case

# Every valid triple of the cuDNN subset. Few frameworks accept a given dropout mask, so the rows
# without dropout cover all the triples that do not name it.
TRIPLES = {
    "rnn": (
        "bias0-dstate-relu",
        "bidirectional-lengths-state-bias0-relu",
        "bidirectional-lengths-timemajor-bias2-dstate-relu",
        "bidirectional-timemajor-relu",
        "bidirectional-timemajor-state-bias0-dy",
        "dy-relu",
        "lengths-bias2",
        "lengths-timemajor-state-bias2-dy-relu",
        "lengths-timemajor-state-dstate",
        "stacked-bias2-dstate-dropout-relu",
        "stacked-bidirectional-bias2-dy",
        "stacked-bidirectional-lengths-dstate",
        "stacked-bidirectional-lengths-timemajor-bias0-dy-relu",
        "stacked-bidirectional-lengths-timemajor-dstate-dropout-relu",
        "stacked-bidirectional-lengths-timemajor-state-bias0-dstate",
        "stacked-bidirectional-lengths-timemajor-state-dy",
        "stacked-bidirectional-state",
        "stacked-bidirectional-state-bias0-dstate-dropout",
        "stacked-bidirectional-state-dropout",
        "stacked-bidirectional-timemajor-dstate-relu",
        "stacked-bidirectional-timemajor-state-bias2-dy-dropout",
        "stacked-bidirectional-timemajor-state-bias2-relu",
        "stacked-lengths-dy-dropout",
        "stacked-lengths-state-bias0-dy",
        "stacked-lengths-state-bias2-dstate-relu",
        "stacked-lengths-timemajor-bias0-dropout-relu",
        "stacked-lengths-timemajor-state-bias2-dropout",
        "stacked-lengths-timemajor-state-relu",
        "stacked-timemajor-bias0",
        "stacked-timemajor-state-bias0-dy-dropout-relu",
        "timemajor-state-bias2-dstate",
    ),
    "lstm": (
        "bidirectional-lengths-state-bias0",
        "bidirectional-timemajor-bias2",
        "bidirectional-timemajor-state-bias0-dy",
        "bidirectional-timemajor-state-dstate",
        "lengths",
        "lengths-bias2-dstate",
        "lengths-timemajor-bias0-dy",
        "lengths-timemajor-state-bias0-dstate",
        "lengths-timemajor-state-bias2-dy",
        "stacked-bias2-dropout",
        "stacked-bidirectional-bias0-dropout",
        "stacked-bidirectional-bias0-dstate",
        "stacked-bidirectional-bias2-dy",
        "stacked-bidirectional-dy-dropout",
        "stacked-bidirectional-lengths-state-dstate",
        "stacked-bidirectional-lengths-timemajor-bias2-dstate-dropout",
        "stacked-bidirectional-lengths-timemajor-dy",
        "stacked-bidirectional-lengths-timemajor-state-bias2",
        "stacked-bidirectional-lengths-timemajor-state-bias2-dy-dropout",
        "stacked-bidirectional-timemajor-state",
        "stacked-bidirectional-timemajor-state-bias0-dstate-dropout",
        "stacked-bidirectional-timemajor-state-bias2-dstate",
        "stacked-lengths-dstate-dropout",
        "stacked-lengths-state-bias0-dy",
        "stacked-lengths-state-bias0-dy-dropout",
        "stacked-lengths-timemajor-state-dropout",
        "stacked-state-bias2",
        "stacked-timemajor-bias0",
        "stacked-timemajor-dstate",
        "state-dy",
    ),
    "gru": (
        "bias0",
        "bidirectional-dy",
        "bidirectional-lengths-bias2-dstate",
        "bidirectional-lengths-state",
        "bidirectional-lengths-timemajor-state-bias2-dy",
        "bidirectional-timemajor-bias0-dstate",
        "bidirectional-timemajor-bias2",
        "bidirectional-timemajor-state-bias0",
        "lengths-timemajor-bias0-dy",
        "lengths-timemajor-state-dy",
        "stacked-bias0-dy-dropout",
        "stacked-bias2-dy",
        "stacked-bidirectional-bias2-dropout",
        "stacked-bidirectional-lengths-state-bias0-dy",
        "stacked-bidirectional-lengths-timemajor-bias0",
        "stacked-bidirectional-lengths-timemajor-dstate",
        "stacked-bidirectional-lengths-timemajor-state-bias2-dy-dropout",
        "stacked-bidirectional-state-dy",
        "stacked-bidirectional-timemajor-bias0-dy",
        "stacked-bidirectional-timemajor-dstate-dropout",
        "stacked-bidirectional-timemajor-state-bias0-dstate-dropout",
        "stacked-bidirectional-timemajor-state-bias2-dstate",
        "stacked-lengths-bias2-dstate-dropout",
        "stacked-lengths-state-bias0-dstate",
        "stacked-lengths-state-bias2",
        "stacked-lengths-state-dropout",
        "stacked-lengths-timemajor-state-bias0-dropout",
        "stacked-timemajor",
        "stacked-timemajor-dy-dropout",
        "state-dstate",
        "timemajor-bias2-dstate",
    ),
}

# Each rare value with no other, so that a framework that has just that option can confirm it.
# `processing` cannot do without `reverse`.
ALONE = {
    "rnn": (
        "deep-lengths-bias0-dy",
        "reverse-lengths-bias2",
        "bidirectional-lengths-timemajor-state-bias2-sigmoid",
        "bidirectional-timemajor-state-bias0-dy-softsign",
        "lengths-bias0-linear",
        "bidirectional-lengths-timemajor-bias0-last",
        "lengths-bias2-repeat",
        "reverse-lengths-timemajor-bias0-processing",
        "bidirectional-timemajor-state-bias0-dstate-statedropout",
    ),
    "lstm": (
        "deep-lengths-state",
        "reverse-lengths-timemajor-bias2-dy",
        "lengths-timemajor-bias0-relu",
        "bidirectional-lengths-timemajor-state-bias2-softsign",
        "bidirectional-lengths-dy-hardgates",
        "bidirectional-lengths-bias2-fifthgates",
        "bidirectional-lengths-state-last",
        "lengths-timemajor-bias0-dy-repeat",
        "reverse-lengths-dy-processing",
        "state-statedropout",
    ),
    "gru": (
        "deep-timemajor-bias2",
        "reverse-lengths-timemajor",
        "bias0-dy-relu",
        "bidirectional-lengths-state-softsign",
        "bias2-hardgates",
        "bidirectional-timemajor-bias0-dstate-fifthgates",
        "timemajor-state-bias2-resetbefore",
        "bidirectional-lengths-timemajor-state-bias2-dy-last",
        "lengths-timemajor-state-bias2-dy-repeat",
        "reverse-lengths-state-bias2-processing",
        "lengths-state-bias2-dstate-statedropout",
    ),
}

# With the rows above, every valid pair that has a rare value.
PAIRS = {
    "rnn": (
        "deep-bidirectional-lengths-dstate-dropout-sigmoid-last",
        "deep-bidirectional-timemajor-bias2-dy-dropout-linear-last",
        "deep-reverse-lengths-bias2-dstate-dropout-softsign-repeat-processing",
        "deep-reverse-lengths-timemajor-state-relu-repeat-processing",
        "deep-reverse-timemajor-state-bias2-dy-relu-last-statedropout",
        "reverse-bias2-dy-sigmoid-processing-statedropout",
        "stacked-lengths-state-bias0-dy-dropout-sigmoid-repeat-statedropout",
        "stacked-lengths-timemajor-state-softsign-last-statedropout",
        "stacked-reverse-lengths-timemajor-state-dstate-dropout-linear-repeat-processing-statedropout",
    ),
    "lstm": (
        "deep-bidirectional-dy-dropout-relu-fifthgates-last-statedropout",
        "deep-bidirectional-state-bias0-relu-statedropout",
        "deep-reverse-lengths-timemajor-state-bias2-dropout-softsign-hardgates-repeat-processing"
        "-statedropout",
        "deep-reverse-timemajor-bias2-dstate-dropout-softsign-last",
        "reverse-lengths-softsign-repeat-statedropout",
        "stacked-bias0-dropout-relu-hardgates-last-statedropout",
        "stacked-lengths-bias0-dy-softsign-fifthgates-repeat",
        "stacked-reverse-lengths-timemajor-state-bias2-dstate-relu-hardgates-repeat-processing-statedropout",
        "stacked-reverse-timemajor-state-bias0-dstate-dropout-relu-fifthgates-processing-statedropout",
    ),
    "gru": (
        "bidirectional-state-hardgates-last",
        "deep-bidirectional-state-bias0-softsign-resetbefore-statedropout",
        "deep-lengths-bias2-dy-dropout-softsign-fifthgates-resetbefore-last-statedropout",
        "deep-reverse-lengths-timemajor-bias2-dstate-dropout-softsign-hardgates-repeat",
        "deep-reverse-lengths-timemajor-state-relu-fifthgates-resetbefore-repeat-processing-statedropout",
        "stacked-bidirectional-timemajor-bias2-dstate-relu-hardgates-last",
        "stacked-reverse-lengths-state-bias0-dy-softsign-hardgates-repeat-processing",
        "stacked-reverse-state-bias0-dropout-fifthgates-last-statedropout",
        "stacked-reverse-timemajor-dstate-dropout-relu-hardgates-resetbefore-processing-statedropout",
    ),
}


def cases() -> Iterator[Case]:
    for table in (TRIPLES, ALONE, PAIRS):
        for op, names in table.items():
            for name in names:
                yield recurrent_case(op, name, words=name)
