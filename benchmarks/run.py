"""Speed through each interface, beside its baseline: `make bench`. See docs/speed.md."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option, run

from benchmarks import asking, commands, growth, ingest, interfaces, page, routing, shapes
from benchmarks.bench import Bench
from benchmarks.meters import apart
from benchmarks.rows import Row, table
from benchmarks.workload import Workload
from memrouter_consumer.logs import configure_logs

Part = Callable[[Bench], Iterable[Row]]

# By the section of the page that shows them.
SECTIONS: dict[str, dict[str, Part]] = {
    "speed": {
        "ingest": lambda bench: ingest.through_kafka(bench, "default"),
        "ingest-fast": lambda bench: ingest.through_kafka(bench, "fast"),
        "routing": routing.decisions,
        "recall": asking.recall,
        "answers": asking.answers,
        "commands": commands.commands,
        "interfaces": interfaces.interfaces,
    },
    "growth": {
        "growth": lambda bench: apart(growth.many_conversations, bench.workload),
        "long": lambda bench: apart(growth.long_conversation, bench.workload),
        "odd-writes": lambda bench: shapes.writing(bench.workload),
        "odd-reads": lambda bench: shapes.reading(bench.workload),
    },
}
PARTS = {name: section for section, parts in SECTIONS.items() for name in parts}


def main(
    part: Annotated[
        list[str] | None, Option(help=f"{', '.join(PARTS)}; repeatable.", show_default="all")
    ] = None,
    turns: Annotated[
        list[Path] | None, Option(exists=True, help="Repeatable.", show_default="the corpus")
    ] = None,
    questions: Annotated[Path | None, Option(exists=True, help="About those turns.")] = None,
    memories: Annotated[int, Option(min=2_000, help="The size of the large store.")] = 1_000_000,
    scale: Annotated[float, Option(min=0, max=1, help="Shrinks every other count.")] = 1,
    docs: Annotated[Path, Option(exists=True, help="The folder of speed.md.")] = Path("docs"),
    save: Annotated[bool, Option(help="Write the results into that folder.")] = True,
) -> None:
    """Measure, print each part's table, and update the page."""
    chosen = part or list(PARTS)
    if unknown := set(chosen) - PARTS.keys():
        raise BadParameter(f"no part {min(unknown)}; choose from {', '.join(PARTS)}")
    configure_logs("warning")
    workload = Workload.read(turns, questions, scale, memories)
    with Bench(workload, searches="recall" in chosen) as bench:
        for name in chosen:
            section = PARTS[name]
            rows = list(SECTIONS[section][name](bench))
            print(f"\n{name}\n{table(rows)}", flush=True)
            if save:
                result = page.Result(
                    section=section, conditions=page.conditions(workload), rows=rows
                )
                page.save(docs, name, result, list(PARTS))


if __name__ == "__main__":
    run(main)
