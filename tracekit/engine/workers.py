"""The engine's threads. Jitted code and decompression release the GIL, so plain threads are enough.

Every thread that wakes must take the GIL, so one is woken only for a task that it can run.

Among few threads, the calling thread is one of them: while it waits for a result, it runs tasks. Among many it runs
none but the one that it waits for, since all the others wait for what it does next.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tracekit.support.errors import TracekitError

_MOST_THREADS = 1024
_DEFAULT_MOST_THREADS = 16  # each thread keeps row groups in memory, and the GPC stage has few parts
FEW_THREADS = 3


def thread_count(threads: int | None) -> int:
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cores, _DEFAULT_MOST_THREADS)
    if not hasattr(threads, "__index__") or not 1 <= threads <= _MOST_THREADS:
        raise TracekitError(f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")
    return int(threads)


SERIAL, GPCS, CHIP, SHAPE = _STAGES = range(4)
# Few threads keep to different stages, so that the caches' tags mostly stay with one core. Many take first the stages
# that have the fewest parts.
_FOR_THE_CALLER, _FOR_FEW = (GPCS, SHAPE, SERIAL, CHIP), (CHIP, SERIAL, SHAPE, GPCS)


class Task:
    def __init__(self, stage: int, function: Callable[..., Any], arguments: tuple[Any, ...]):
        self.stage = stage
        self._call: tuple[Callable[..., Any], tuple[Any, ...]] | None = (function, arguments)
        self.value: Any = None
        self.error: Exception | None = None
        self.is_done = False
        self.lacking = 0  # tasks that it must come after
        self.followers: list[Task] = []

    def run(self) -> None:
        assert self._call
        try:
            self.value = None if self.error else self._call[0](*self._call[1])
        except Exception as error:
            self.error = error
        self._call = None


class Workers:
    """A stage's tasks start in order if their results are asked for in order, so one may wait for an earlier one."""

    def __init__(self, threads: int) -> None:
        self.threads, self._is_few = threads, threads <= FEW_THREADS
        self._most_threads, self._order = threads - self._is_few, _FOR_FEW if self._is_few else _STAGES
        self._ready: list[deque[Task]] = [deque() for _ in _STAGES]
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._has_work, self._has_news = threading.Condition(self._lock), threading.Condition(self._lock)
        self._idle, self._is_closed = 0, False
        self._awaited: Task | None = None

    def start_all(self) -> None:
        """For long work. Otherwise threads start as tasks come, and the caller then waits for the GIL with each."""
        while len(self._threads) < self._most_threads:
            self._start_one()

    def submit(self, stage: int, function: Callable[..., Any], *arguments: Any, after: Sequence[Task] = ()) -> Task:
        """A task may come `after` others, whose errors it then shares."""
        task = Task(stage, function, arguments)
        with self._lock:
            for earlier in after:
                task.error = task.error or earlier.error
                if not earlier.is_done:
                    earlier.followers.append(task)
                    task.lacking += 1
            if not task.lacking:
                self._ready[stage].append(task)
                self._wake_one()
        return task

    def result(self, task: Task) -> Any:
        while not task.is_done:
            with self._lock:
                self._awaited = task
                while not (task.is_done or (other := self._take_for_caller(task))):
                    self._has_news.wait()
                if task.is_done:
                    break
            self._run(other, takes_next=False)  # type: ignore[arg-type]
        self._awaited = None
        if task.error:
            raise task.error
        return task.value

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for the others."""
        with self._lock:
            self._is_closed = True
            self._has_work.notify_all()
        for thread in self._threads:
            thread.join()
        self._ready.clear()

    def _wake_one(self) -> None:
        if self._idle:
            self._idle -= 1
            self._has_work.notify()
        elif len(self._threads) < self._most_threads and not self._is_closed:
            self._start_one()
        elif self._is_few:
            self._has_news.notify()

    def _start_one(self) -> None:
        thread = threading.Thread(target=self._work, name="tracekit", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _take(self, order: Sequence[int]) -> Task | None:
        return next((self._ready[stage].popleft() for stage in order if self._ready[stage]), None)

    def _take_for_caller(self, awaited: Task) -> Task | None:
        if awaited in self._ready[awaited.stage]:
            self._ready[awaited.stage].remove(awaited)
            return awaited
        return self._take(_FOR_THE_CALLER) if self._is_few else None

    def _run(self, task: Task, takes_next: bool) -> None:
        task.run()
        with self._lock:
            task.is_done = True
            for follower in task.followers:
                follower.error, follower.lacking = follower.error or task.error, follower.lacking - 1
                if not follower.lacking:
                    self._ready[follower.stage].append(follower)
                    if not takes_next:
                        self._wake_one()
                    takes_next = False
            task.followers = []
            if task is self._awaited:
                self._has_news.notify()

    def _work(self) -> None:
        while True:
            with self._lock:
                while not (self._is_closed or (task := self._take(self._order))):
                    self._idle += 1
                    self._has_work.wait()
                if self._is_closed:
                    return
            self._run(task, takes_next=True)  # type: ignore[arg-type]
            del task
