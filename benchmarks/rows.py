"""One measurement beside its baseline and target, and such rows as a Markdown table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


def figure(value: float) -> str:
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def markdown(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *lines))


@dataclass
class Row:
    name: str
    value: float
    unit: str
    # What it is compared with, and that value in the same unit.
    against: str = ""
    baseline: float | None = None
    # At most one target: the least `ratio`, or a bound on the value itself.
    least_ratio: float | None = None
    bound: float | None = None

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def ratio(self) -> float | None:
        """How many times better than the baseline."""
        if self.baseline is None:
            return None
        return self.value / self.baseline if self.is_rate else self.baseline / self.value

    def verdict(self) -> str:
        if self.least_ratio and self.ratio:
            target, met = f"≥ {self.least_ratio:g} ×", self.ratio >= self.least_ratio
        elif self.bound:
            target = f"{'≥' if self.is_rate else '≤'} {self.bound:g} {self.unit}"
            met = self.value >= self.bound if self.is_rate else self.value <= self.bound
        else:
            return ""
        return f"{target}: {'met' if met else '**missed**'}"

    def cells(self) -> list[str]:
        return [
            self.name,
            f"{figure(self.value)} {self.unit}",
            f"{self.against}: {figure(self.baseline)}" if self.baseline else "",
            f"{figure(self.ratio)} ×" if self.ratio else "",
            self.verdict(),
        ]


def table(rows: Iterable[Row]) -> str:
    return markdown(["What", "Result", "Baseline", "Ratio", "Target"], map(Row.cells, rows))
