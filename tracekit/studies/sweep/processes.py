"""Local worker processes, each of which may die alone."""

import os
import pickle
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from loky import ProcessPoolExecutor

_ORPHAN_POLL_SECONDS = 0.5


class WorkerDied(Exception):
    pass


class LocalProcesses(ThreadPoolExecutor):
    """A pool breaks as a whole when one process is killed, so each thread hands its calls to a pool of one."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        self._scratch = tempfile.TemporaryDirectory(prefix="tracekit-")  # takes what a killed worker leaves behind
        # loky replaces a worker whose memory has grown, as one does that goes on to a larger trace.
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs", module="loky")

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(self._call, function, *arguments, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Calls that are still running are abandoned."""
        with self._lock:
            self._is_closed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
        super().shutdown(cancel_futures=True)
        self._scratch.cleanup()

    def _call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        thread = threading.get_ident()
        answer = Path(self._scratch.name, f"answer-{thread}")
        try:
            with self._lock:
                if self._is_closed:
                    raise WorkerDied("the sweep has stopped")
                if thread not in self._pools:
                    self._pools[thread] = ProcessPoolExecutor(
                        1, initializer=_start_worker, initargs=(os.getpid(),), env={"TMPDIR": self._scratch.name}
                    )
                future = self._pools[thread].submit(_answer_in, answer, partial(function, *arguments, **keywords))
            future.result()
            return pickle.loads(answer.read_bytes())
        except BrokenExecutor as error:
            with self._lock:
                del self._pools[thread]
            exit_codes = str(error).partition("{")[2].partition("}")[0]
            raise WorkerDied(exit_codes or type(error).__name__) from None


def _answer_in(path: Path, call: Callable[[], Any]) -> None:
    """The pool would wait for ever for the rest of a long answer, if its worker were killed while sending it."""
    path.write_bytes(pickle.dumps(call()))


def _start_worker(sweep_pid: int) -> None:
    def exit_with_the_sweep() -> None:
        while os.getppid() == sweep_pid:
            time.sleep(_ORPHAN_POLL_SECONDS)
        os._exit(1)

    os.setsid()  # Ctrl-C reaches only the sweep, which then ends its workers
    warnings.simplefilter("ignore")  # they travel back as notes
    threading.Thread(target=exit_with_the_sweep, daemon=True).start()
