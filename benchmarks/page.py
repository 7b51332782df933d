"""Keeps each part's latest results, and writes the page's tables and plot from them."""

import platform
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from benchmarks.rows import Row, figure, table
from benchmarks.sizing import estimate
from benchmarks.workload import Workload
from memrouter.models.runtime import Runtime


class Result(BaseModel):
    section: str
    conditions: str
    rows: list[Row]


_RESULTS = TypeAdapter(dict[str, Result])


def conditions(workload: Workload) -> str:
    runtime = Runtime.choose()
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{runtime.threads} cores of {named[1] if named else platform.machine()}"
    return (
        f"{datetime.now(UTC):%Y-%m-%d}, {machine}{', with a GPU' * (runtime.device == 'cuda')}, "
        f"{len(workload.chat):,} turns of {workload.source}"
        + (f", at scale {workload.scale:g}" if workload.scale != 1 else "")
    )


def save(folder: Path, part: str, result: Result, order: Sequence[str]) -> None:
    """Replaces this part's results, and keeps those of the others."""
    kept = folder / "speed.json"
    known = (_RESULTS.validate_json(kept.read_bytes()) if kept.exists() else {}) | {part: result}
    results = {name: known[name] for name in order if name in known}
    kept.write_bytes(_RESULTS.dump_json(results, indent=1, exclude_defaults=True) + b"\n")

    rows = [row for each in results.values() for row in each.rows]
    blocks = {"sizing": estimate(rows)}
    for section in {each.section for each in results.values()}:
        blocks[section] = _section({n: r for n, r in results.items() if r.section == section})
    if leads := [row for row in rows if row.ratio and (row.least_ratio or 0) > 1]:
        _plot(leads, folder / "speed.png")
        blocks["speed"] = f"![Times as fast as each baseline](speed.png)\n\n{blocks['speed']}"
    page = folder / "speed.md"
    text = page.read_text("utf-8")
    for name, block in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        text = f"{before}{opening}\n{block}\n{closing}{after}"
    page.write_text(text, "utf-8")


def _section(results: dict[str, Result]) -> str:
    parts = defaultdict(list)
    for name, result in results.items():
        parts[result.conditions].append(f"`{name}`")
    notes = [f"{', '.join(names)}: {conditions}." for conditions, names in parts.items()]
    return "\n\n".join([table(row for each in results.values() for row in each.rows), *notes])


def _plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    names = [f"{row.name.replace('`', '')}\nagainst {row.against}" for row in rows]
    ratios = [row.ratio or 0 for row in rows]
    chart = Figure(figsize=(8, 1 + 0.55 * len(rows)), layout="constrained")
    axes = chart.subplots()
    axes.barh(names, ratios, height=0.6, log=True)
    targets = [row.least_ratio or 1 for row in rows]
    for name, ratio, target in zip(names, ratios, targets, strict=True):
        axes.text(max(ratio, target), name, f"  {figure(ratio)} ×", va="center")
    axes.plot(targets, names, "k|", markersize=26, label="target")
    axes.set(xlabel="Times as fast as the baseline", xlim=(1, 6 * max(*ratios, *targets)))
    axes.invert_yaxis()
    axes.legend(markerscale=0.5)
    chart.savefig(path, dpi=100)
