"""Let the goldens judge a NumPy backend that is built, in memory, from given code."""

import gc
import importlib
import importlib.util
import os
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import defaultdict
from enum import IntEnum
from pathlib import Path

from backproof.interface.replay import replay
from backproof.judge.comparison import judge_targets
from backproof.judge.targets import targets

PACKAGE = "backproof.backends.numpy"
FOLDER = Path(importlib.util.find_spec(PACKAGE).origin).parent
SECONDS = 5  # of processor time for one case, so that a busy machine changes no outcome
MEMORY = 4 << 30
FATAL = (signal.SIGPROF, signal.SIGSEGV)  # out of time, or a crash inside NumPy


class Outcome(IntEnum):
    """A trial's exit status."""

    RAISED = 10
    CAUGHT = 11
    OMITTED = 12
    SURVIVED = 13


class Importer:
    """Serves the package's modules from code objects, by file name."""

    def __init__(self, codes):
        self.codes = codes

    def find_spec(self, name, path=None, target=None):
        if PACKAGE in (name, name.rpartition(".")[0]):
            return importlib.util.spec_from_loader(name, self, is_package=name == PACKAGE)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        stem = module.__name__.removeprefix(PACKAGE).lstrip(".") or "__init__"
        module.__file__ = str(FOLDER / f"{stem}.py")
        exec(self.codes[f"{stem}.py"], vars(module))

    def backend(self):
        """A new backend. The package that others have imported stays as it is."""
        modules, parent = dict(sys.modules), sys.modules["backproof.backends"]
        attributes = dict(vars(parent))
        ours = [name for name in modules if name.startswith(PACKAGE)]
        for name in ours:
            del sys.modules[name]
        sys.meta_path.insert(0, self)
        try:
            return importlib.import_module(PACKAGE).NumpyBackend()
        finally:
            sys.meta_path.remove(self)
            for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
                del sys.modules[name]
            sys.modules.update({name: modules[name] for name in ours})
            vars(parent).pop("numpy", None)
            vars(parent).update(attributes)


class Trials:
    """The goldens of one dtype, cheapest first, and the lines that each of them executes."""

    def __init__(self, sources, goldens, dtype):
        self.dtype = dtype
        self.codes = {file: compile(source, file, "exec") for file, source in sources.items()}
        self.targets = {g: list(targets(g, dtype)) for g in goldens if dtype in g.dtypes}
        self.reach, self.sizes, costs = defaultdict(set), {}, {}
        backend = Importer(self.codes).backend()
        for golden in self.targets:
            start = time.process_time()
            result, self.sizes[golden] = self._judge(backend, golden)
            costs[golden] = time.process_time() - start
            if result.status != "pass":
                sys.exit(f"{golden.case.id} does not pass before any mutation: {result.message}")
            self._trace(backend, golden)
        self.goldens = sorted(costs, key=costs.get)

    def _judge(self, backend, golden):
        """The result, and how many tensors the backend gave."""
        done = replay(backend, golden.case, self.dtype)
        result = judge_targets(golden, self.targets[golden], done, self.dtype, "training")
        return result, sum(map(len, done.steps.values()))

    def _trace(self, backend, golden):
        def tracer(frame, event, argument):
            if frame.f_code.co_filename not in self.codes:
                return None
            self.reach[frame.f_code.co_filename, frame.f_lineno].add(golden)
            return tracer

        before = sys.gettrace()
        sys.settrace(tracer)
        try:
            replay(backend, golden.case, self.dtype)
        finally:
            sys.settrace(before)

    def outcomes(self, mutants, jobs):
        """Try each `(file, mutant)` in a process of its own, and yield it with its outcome."""
        waiting, running = list(reversed(mutants)), {}
        while waiting or running:
            while waiting and len(running) < jobs:
                trial = waiting.pop()
                running[self._start(*trial)] = trial
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            if pid in running:
                yield *running.pop(pid), Outcome.RAISED if -code in FATAL else Outcome(code)

    def _start(self, file, mutant):
        if pid := os.fork():
            return pid
        status = 1
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            gc.freeze()  # or the collector would copy every page of the parent
            warnings.simplefilter("ignore")
            status = self._try(file, mutant)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _try(self, file, mutant):
        code = compile(mutant.mutated(), file, "exec")
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            backend = Importer(self.codes | {file: code}).backend()
        except Exception:
            return Outcome.RAISED
        goldens, outcome = self.goldens, Outcome.SURVIVED
        if mutant.lines:
            reaching = set().union(*(self.reach[file, line] for line in mutant.lines))
            goldens = [golden for golden in goldens if golden in reaching]
        for golden in goldens:
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            result, size = self._judge(backend, golden)
            if result.status != "pass":
                return Outcome.CAUGHT if result.status == "fail" else Outcome.RAISED
            if size < self.sizes[golden]:
                outcome = Outcome.OMITTED
        return outcome
