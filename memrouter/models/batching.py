"""Length-sorted batches, so that little time goes on padding."""

from collections.abc import Iterator, Sequence


def length_sorted(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Groups of indices whose padded size stays within `max_tokens`."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > max_tokens:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def rounded_length(length: int) -> int:
    """Up to a multiple of 8, and past 64 to one of four steps in each doubling."""
    step = max(8, 1 << max(0, (length - 1).bit_length() - 3))
    return -(-length // step) * step


def bucketed(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """Groups of indices, longest first, that each fill the shape `padded_shape` gives them."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    while order:
        rows = max(1, max_tokens // rounded_length(lengths[order[0]]))
        yield order[:rows]
        del order[:rows]


def padded_shape(rows: int, longest: int, max_tokens: int) -> tuple[int, int]:
    """One of few shapes, so that each can have its CUDA graph."""
    width = rounded_length(longest)
    return max(rows, min(1 << (rows - 1).bit_length(), max_tokens // width)), width
