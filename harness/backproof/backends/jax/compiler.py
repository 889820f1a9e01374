"""How hard XLA works, and how many programs are kept. Compiling takes most of a run."""

from pathlib import Path
from typing import Any

import jax

EFFORTS: dict[str, dict[str, Any]] = {
    # XLA rewrites and fuses as usual, but emits one module and has LLVM leave it unoptimized.
    "quick": {
        "xla_backend_optimization_level": 0,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    },
    "full": {},
}

_MAPPINGS = Path("/proc/self/maps")
# Far below the limit, since counting takes time in proportion and is done for every case.
_MAX_MAPPINGS = 10_000


def limit_mappings() -> None:
    """Drop all compiled programs once the process has too many memory mappings.

    JAX keeps every program, and each holds mappings for its code: tens, or at full effort
    hundreds. XLA segfaults when Linux refuses one more, by default at 65,530.
    """
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > _MAX_MAPPINGS:
        jax.clear_caches()
