"""Results as a Markdown table and as a plot."""

from collections.abc import Callable, Sequence
from pathlib import Path

from memrouter.evaluation.scoring import CUTOFFS, Result


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _f1(result: Result, category: str) -> str:
    estimate = result.f1.get(category)
    return f"{estimate.mean:.1f} ({estimate.low:.1f}–{estimate.high:.1f})" if estimate else ""


def table(results: Sequence[Result]) -> str:
    categories = sorted({category for result in results for category in result.f1})
    rows = [
        {
            "Policy": r.policy,
            "Stored": _number(r.stored, ".1%"),
            "Evidence kept": _number(r.evidence_kept, ".3f"),
            **{f"Recall@{k}": _number(r.recall.get(k), ".3f") for k in CUTOFFS},
            **{f"F1 {category}": _f1(r, category) for category in categories},
            "Unanswerable declined": _number(r.unanswerable_declined, ".1%"),
            "Answerable declined": _number(r.answerable_declined, ".1%"),
            "Errors": str(r.errors or ""),
            "Routing p50, ms": _number(r.routing_p50_ms, ".1f"),
            "Question p50, ms": _number(r.answer_p50_ms, ".0f"),
        }
        for r in results
    ]
    heads = [head for head in rows[0] if any(row[head] for row in rows)]
    widths = {head: max(len(head), *(len(row[head]) for row in rows)) for head in heads}
    lines = [{head: head for head in heads}, {head: "-" * widths[head] for head in heads}, *rows]
    return "\n".join(
        f"| {' | '.join(line[head].ljust(widths[head]) for head in heads)} |" for line in lines
    )


def plot(results: Sequence[Result], path: Path) -> None:
    """The furthest measure that the run reached, against the share stored."""
    from matplotlib.figure import Figure

    measures: dict[str, Callable[[Result], float | None]] = {
        "Answer F1": lambda r: r.f1["all"].mean if r.f1 else None,
        "Recall@10": lambda r: r.recall.get(10),
        "Evidence kept": lambda r: r.evidence_kept or 0,
    }
    name, measure = next((n, m) for n, m in measures.items() if m(results[0]) is not None)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for result in results:
        axes.plot(100 * result.stored, measure(result) or 0, "o", label=result.policy, markersize=8)
    axes.set(xlabel="Turns stored, %", ylabel=name, xlim=(0, 104))
    axes.grid(alpha=0.3)
    axes.legend(loc="best", fontsize="small")
    figure.savefig(path, dpi=110)
