"""Keeps many requests to a store under way at once, since each spends nearly all its time waiting."""

import collections
import concurrent.futures
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from recordmill_core import stores

Item = TypeVar("Item")
Result = TypeVar("Result")
_REQUESTS_AT_ONCE = 64


@contextlib.contextmanager
def pool(size: int = _REQUESTS_AT_ONCE) -> Iterator[concurrent.futures.Executor]:
    """Gives threads that are not waited for on the way out, so that an error or Ctrl-C shows at once."""
    executor = concurrent.futures.ThreadPoolExecutor(size)
    try:
        yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


def ahead(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """Like `map`, but works on `count` items beyond the one that was last asked for."""
    items = iter(items)
    with pool(count) as executor:
        pending = collections.deque(executor.submit(function, item) for item in itertools.islice(items, count))
        while pending:
            result = pending.popleft().result()
            pending.extend(executor.submit(function, item) for item in itertools.islice(items, 1))
            yield result


def each(function: Callable[[Item], Result], items: Iterable[Item], *places: str) -> list[Result]:
    """Calls a function on each item: many at once if any of the places that it touches is remote, or else in turn."""
    if not any(map(stores.bucket_of, places)):
        return list(map(function, items))
    with pool() as executor:
        return list(executor.map(function, items))


def begun(items: Iterator[Item], count: int) -> Iterator[Item]:
    """Returns the same items, having already made the first `count` of them."""
    return itertools.chain(list(itertools.islice(items, count)), items)
