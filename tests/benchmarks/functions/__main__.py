"""Print how many right kernels each method fails, and how many planted bugs it catches.

cd tests && python -m benchmarks.functions [OP ...]
"""

import argparse
from collections import Counter

from backproof import BackproofError

from . import losses, matrices, methods, rows, sequences

OPS = {op.__name__: op for module in (rows, losses, sequences, matrices) for op in module.OPS}
METHODS = ("check", "assert_close", "twice_the_reference", "gradcheck")


def measure(ops, method, dtype, seed):
    """Print each wrong verdict and each refusal, and return the table's row."""
    counts = Counter()
    for op in ops:
        for kind, kernels in (("right", op.right()), ("wrong", op.wrong())):
            for name, kernel in kernels.items():
                try:
                    passed = getattr(methods, method)(op, kernel, dtype, seed)
                    verdict = "passed" if passed else "failed"
                except BackproofError as error:
                    verdict = "refused"
                    print(error)
                counts.update([kind, (kind, verdict)])
                if (kind, verdict) not in (("right", "passed"), ("wrong", "failed")):
                    print(f"{method}, {dtype}: {verdict} {op.__name__}, {name}", flush=True)
    alarms = counts["right"] - counts["right", "passed"]
    return (
        f"| {method} | {dtype} | {alarms} of {counts['right']} "
        f"| {counts['wrong', 'failed']} of {counts['wrong']} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(OPS), metavar="OP")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    ops = [OPS[name] for name in arguments.ops]
    table = [
        measure(ops, method, dtype, arguments.seed)
        for method in arguments.methods
        for dtype in (["float64"] if method == "gradcheck" else arguments.dtypes)
    ]
    print("| Method | dtype | False alarms | Bugs caught |", *table, sep="\n")


if __name__ == "__main__":
    main()
