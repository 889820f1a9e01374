"""Print how many right kernels each method fails, and how many planted bugs it catches.

cd tests && python -m benchmarks.functions [OP ...]
"""

import argparse
from collections import Counter

from . import losses, matrices, methods, rows, sequences

OPS = {op.__name__: op for module in (rows, losses, sequences, matrices) for op in module.OPS}
METHODS = ("check", "assert_close", "twice_the_reference", "gradcheck")


def measure(ops, method, dtypes, seed):
    """Print each verdict that is not the right one, and return a row for each dtype."""
    counts = {dtype: Counter() for dtype in dtypes}
    for op in ops:
        for kind, kernels in (("right", op.right()), ("wrong", op.wrong())):
            for name, kernel in kernels.items():
                for dtype, verdict in getattr(methods, method)(op, kernel, dtypes, seed).items():
                    counts[dtype].update([kind, verdict, (kind, verdict)])
                    if (kind, verdict) not in (("right", "passed"), ("wrong", "failed")):
                        print(f"{method}, {dtype}: {verdict} {op.__name__}, {name}", flush=True)
    return [
        f"| {method} | {dtype} | {n['right', 'failed']} of {n['right']} "
        f"| {n['wrong', 'failed']} of {n['wrong']} | {n['refused']} |"
        for dtype, n in counts.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS), metavar="OP")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    ops = [OPS[name] for name in arguments.ops]
    table = []
    for method in arguments.methods:
        dtypes = ["float64"] if method == "gradcheck" else arguments.dtypes
        table += measure(ops, method, dtypes, arguments.seed)
    print("| Method | dtype | False alarms | Bugs caught | Refused |", *table, sep="\n")


if __name__ == "__main__":
    main()
