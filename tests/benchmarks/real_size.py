"""Record a two-layer 256-unit LSTM at batch 32 and 100 time steps, and check backends on it.

    python tests/benchmarks/real_size.py [BACKEND ...]

Prints what each command cost, and exits with 1 unless all succeed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = """
from backproof_gen.keras_backend.framework import keras

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((None, 64)),
        keras.layers.LSTM(256, return_sequences=True),
        keras.layers.LSTM(256),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy")
model.save("lstm.keras")
"""


def measure(folder, command):
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "backproof", *command.split()], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    print(
        f"backproof {command}: exit {process.returncode}, {time.monotonic() - start:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, "
        f"{usage.ru_maxrss / 2**20:.1f} GiB in the largest process",
        flush=True,
    )
    return process.returncode


def main(backends):
    # Threads that wait for each other would count as CPU time.
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", MODEL], cwd=folder, check=True)
        if measure(folder, "record --from lstm.keras --out goldens --batch 32 --time 100"):
            return 1
        print(f"the golden has {Path(folder, 'goldens/model/lstm.h5').stat().st_size / 1e6:.0f} MB")
        codes = [measure(folder, f"check {b} --goldens goldens --timeout 600") for b in backends]
        return int(any(codes))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["numpy", "keras"]))
