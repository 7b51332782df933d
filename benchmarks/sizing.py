"""What larger loads would need, extrapolated from one worker's measurements."""

from collections.abc import Iterable
from math import ceil

from benchmarks.growth import DISK
from benchmarks.ingest import rate_name
from benchmarks.rows import Row, figure, markdown
from memrouter.models.static import SIZE

_LOADS = (1_000, 100_000, 1_000_000)
# The `default` encoder's vectors have 384 floats.
_EXTRA_KILOBYTES = {"default": 4 * (384 - SIZE) / 1000, "fast": 0}


def estimate(rows: Iterable[Row]) -> str:
    values = {row.name: row.value for row in rows}
    if not values.keys() >= {DISK, *map(rate_name, _EXTRA_KILOBYTES)}:
        return "The estimate needs the parts `ingest`, `ingest-fast` and `growth`."
    lines = []
    for load in _LOADS:
        for profile, extra in _EXTRA_KILOBYTES.items():
            workers = ceil(load / (values[rate_name(profile)] / 2))
            terabytes = load * 86_400 * (values[DISK] + extra) / 1e9
            counts = f"{workers:,}", f"{2 * workers:,}"
            lines.append([f"{load:,}", f"`{profile}`", *counts, f"{figure(terabytes)} TB"])
    heads = ["Turns a second", "Profile", "Ingest workers", "Partitions", "Qdrant storage a day"]
    return markdown(heads, lines)
