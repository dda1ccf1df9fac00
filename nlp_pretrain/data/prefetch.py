"""Preparing items ahead, in another thread."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

Item = TypeVar("Item")

_END = object()


def prefetch(items: Iterator[Item], depth: int) -> Iterator[Item]:
    """The same items, at most `depth` ahead. An error is raised at the next request, before any that wait."""
    ready: queue.Queue[Any] = queue.Queue(depth)
    stopped = threading.Event()
    failures: list[BaseException] = []

    def produce() -> None:
        try:
            for item in items:
                ready.put(item)
                if stopped.is_set():
                    return
        except BaseException as error:
            failures.append(error)
        ready.put(_END)

    producer = threading.Thread(target=produce, name="nlp-pretrain-prefetch", daemon=True)
    producer.start()
    try:
        while (item := ready.get()) is not _END and not failures:
            yield item
        if failures:
            raise failures[0]
    finally:
        stopped.set()
        while producer.is_alive():
            with suppress(queue.Empty):
                ready.get_nowait()
            producer.join(0.001)
