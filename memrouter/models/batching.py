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
