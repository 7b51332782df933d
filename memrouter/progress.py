"""Batches of work, and how long work tells its caller how far it is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Track(Protocol):
    def __call__(self, items: Sequence[T], description: str, /) -> Iterable[T]: ...


def quietly(items: Sequence[T], description: str, /) -> Iterable[T]:
    return items


def batched(
    items: Iterable[T], limit: int, size: Callable[[T], int] = lambda _: 1
) -> Iterator[list[T]]:
    """Closes each batch as soon as its size reaches `limit`."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if total >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def in_batches(items: Iterable[T], limit: int) -> list[list[T]]:
    return list(batched(items, limit))
