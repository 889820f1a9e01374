"""Seeded ways to spoil bytes, text and JSON."""

import copy
import json
import re

ODD = [
    *(None, True, False, 0, 1, 2, -1, 0.5, -0.0, 1e-320, 1e308, 257, 10**6, 2**31, 2**63, 10**400),
    *("", "a", "/", "//", "..", "../../x", "/etc/x", "a/b/c/d", "\x00", "\n", "é", "\ud800"),
    *("loss", "label", "weight", "[/]", "x" * 5000, "same", "infer"),
    *([], [0], [1, 1], [10**6], [[10**6, 10**6]], [None], [""], [[]], [1] * 1000, {}, {"a": 1}),
    json.loads("[" * 200 + "]" * 200),
]


def spoilt_bytes(data, random, span=None):
    """Cut, flip, overwrite, drop or add bytes, at a place within the first `span`."""
    at, size = random.randrange(span or len(data)), random.choice([1, 1, 2, 8, 512])
    spoilt = random.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            (data[:at] + random.randbytes(size) + data[at + size :])[: len(data)],
            data[:at] + data[at + size :],
            data[:at] + random.randbytes(size) + data[at:],
        ]
    )
    return spoilt if spoilt != data else spoilt_bytes(data, random, span)


def spoilt_text(text, random, words):
    """Replace, drop, repeat or swap a few words or lines."""
    for _ in range(random.randint(1, 3)):
        parts = re.findall(random.choice([r'"[^"\n]*"|[\w.-]+|\W', r".*\n|.+"]), text) or [""]
        at = random.randrange(len(parts))
        word = random.choice(words)
        parts[at] = random.choice([word, word, "", parts[at] * 2, random.choice(parts)])
        text = "".join(parts)
    return text


def spoilt_json(value, random, keys=()):
    """A copy in which one value is replaced, dropped, repeated, renamed or added."""
    value = copy.deepcopy(value)
    places = list(_places(value))
    # Choosing the kind of place first keeps long lists from taking all the turns.
    kind = random.choice(sorted({path for path, _, _ in places}))
    _, parent, key = random.choice([place for place in places if place[0] == kind])
    _, donor, donated = random.choice(places)
    new = copy.deepcopy(random.choice(ODD) if random.random() < 0.8 else donor[donated])
    action = random.choice(["replace"] * 3 + ["drop", "add", "rename"])
    if action == "replace":
        parent[key] = new
    elif action == "drop":
        del parent[key]
    elif isinstance(parent, list):
        parent.insert(key, parent[key] if action == "add" else new)
    elif action == "add":
        parent[random.choice(keys or ["other"])] = new
    else:
        parent[str(new)] = parent.pop(key)
    return value


def _places(value, path=""):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            below = f"{path}/{key if isinstance(key, str) else ''}"
            yield below, value, key
            yield from _places(value[key], below)
