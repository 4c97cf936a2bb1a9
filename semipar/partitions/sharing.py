"""Lets independent computations share their passes over the partitions.

Each runs in a thread until it needs a sum. When all have asked, one pass answers them. Only one
thread runs at a time, so the order of the work is fixed.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

from semipar.partitions.parts import Source, Work, each_of

_sharing: ContextVar[_SharedPasses | None] = ContextVar("sharing", default=None)


def total(source: Source, work: Work) -> Any:
    """The sum of some work over the parts, from a pass of its own or from a shared one."""
    shared = _sharing.get()
    return shared.ask(work) if shared else source.total(work)


def shared(source: Source, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """What each task returns."""
    return _SharedPasses(source).run(tasks) if len(tasks) > 1 else [task() for task in tasks]


class _SharedPasses:
    def __init__(self, source: Source) -> None:
        self._source, self._is_over = source, False
        #: From the thread that ran: some work with the place for its sum, or ``None`` at its end.
        self._messages: SimpleQueue[tuple[Work, Future[Any]] | None] = SimpleQueue()
        self._asked: list[Future[Any]] = []

    def run(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        results, messages = [Future[Any]() for _ in tasks], []
        try:
            for task, result in zip(tasks, results, strict=True):
                Thread(target=self._work, args=(task, result), name="shared pass").start()
                messages.append(self._messages.get())
            while waiting := [message for message in messages if message]:
                works, messages = [work for work, _ in waiting], []
                sums = total(self._source, partial(each_of, works)) or [None] * len(works)
                for (_, answer), found in zip(waiting, sums, strict=True):
                    answer.set_result(found)
                    messages.append(self._messages.get())
        finally:  # After an error or Ctrl-C, no thread may be left waiting.
            self._is_over = True
            for answer in self._asked:
                answer.cancel()
        return [result.result() for result in results]

    def ask(self, work: Work) -> Any:
        self._asked.append(answer := Future[Any]())
        if self._is_over:
            answer.cancel()
        self._messages.put((work, answer))
        return answer.result()

    def _work(self, task: Callable[[], Any], result: Future[Any]) -> None:
        _sharing.set(self)
        try:
            result.set_result(task())
        except BaseException as error:  # It is raised again in the caller's thread.
            result.set_exception(error)
        self._messages.put(None)
