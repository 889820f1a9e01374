"""One test for each case. Every case that the baseline does not list must pass.

After adding an op, run:
    backproof check my_backend.py:Mine --dtype all --baseline baseline.toml --update-baseline
"""

import backproof

test_conformance = backproof.conformance_tests("my_backend.py:Mine", baseline="baseline.toml")
