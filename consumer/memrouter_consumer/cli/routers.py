"""`label`, `train` and `eval`: from a user's own log to a measured router."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import SecretStr
from typer import Argument, Exit, Option

from memrouter.errors import SetupError
from memrouter.messages import Turn
from memrouter_consumer.cli import options
from memrouter_consumer.cli.terminal import Reading, complain, track

Files = Annotated[
    list[Path],
    Argument(exists=True, dir_okay=False, allow_dash=True, help="JSON Lines; - is standard input."),
]


def label(
    files: Files,
    out: Annotated[Path, Option(help="Labelled JSON Lines. An existing file is resumed.")],
    teacher_url: Annotated[str, Option(help="An OpenAI-compatible endpoint, ending in /v1.")],
    teacher: Annotated[str, Option(help="The model's name there.")],
    teacher_api_key: Annotated[str | None, Option(envvar="MEMROUTER_TEACHER_API_KEY")] = None,
    concurrency: Annotated[int, Option(min=1, help="Requests at once.")] = 8,
    timezone: options.Timezone = None,
    config: options.Config = None,
) -> None:
    """Have a language model label chat logs for train. It is sent their text."""
    settings = options.settings_from(config, timezone=timezone)
    from memrouter.models.endpoint import Endpoint
    from memrouter.training.teacher import label_turns

    reading = Reading(files, "Reading")
    events = list(reading.values(settings.wire.event))
    turns = [event for event in events if isinstance(event, Turn)]
    if len(turns) < len(events):
        raise SetupError(
            "the log holds edits or erasures, which label cannot apply; give turns only"
        )
    key = SecretStr(teacher_api_key) if teacher_api_key else None
    endpoint = Endpoint(teacher_url, teacher, key, timeout=120, retries=3)
    tally = label_turns(turns, endpoint, out, concurrency, track)
    print(json.dumps({**tally, "refused": reading.refused}))
    if tally["invalid"]:
        complain(f"{tally['invalid']} turns got no label; run this again to retry them")
    raise Exit(int(tally["invalid"] + reading.refused > 0))


def train(
    files: Annotated[
        list[Path] | None,
        Argument(exists=True, help="Labelled files, or folders.", show_default="training/corpus"),
    ] = None,
    out: Annotated[Path, Option(help="Where to write the bundle.")] = Path("router"),
    recipe: Annotated[
        str,
        Option(
            "--recipe", "--profile", help="default, multilingual, paper, paper-small or a file."
        ),
    ] = "default",
    keep_evidence: Annotated[
        float | None, Option(help="Set the threshold to keep this share of ADD turns.")
    ] = None,
    store_share: Annotated[
        float | None, Option(help="Set the threshold to store this share of all turns.")
    ] = None,
    seed: int | None = None,
    epochs: int | None = None,
    embedding_cache: Annotated[
        Path | None, Option(help="A folder that keeps sentence embeddings between runs.")
    ] = None,
    config: options.Config = None,
) -> None:
    """Train a router, and write it as a bundle with a model card."""
    settings = options.settings_from(config)
    from memrouter.models.runtime import Runtime
    from memrouter.training import train as training
    from memrouter.training.recipe import read_recipe

    corpus = Path("training/corpus")
    if not files and not corpus.is_dir():
        raise SetupError("name the labelled files; memrouter label makes them from a chat log")
    chosen = read_recipe(
        recipe, keep_evidence=keep_evidence, store_share=store_share, seed=seed, epochs=epochs
    )
    runtime = Runtime.choose(settings.device, settings.precision, settings.threads or 0)
    bundle = training.train(files or [corpus], chosen, out, runtime, embedding_cache, track)
    print(bundle.model_dump_json(indent=2, include={"version", "threshold", "held_out"}))


def evaluate(
    data: Annotated[Path, Argument(exists=True, help="A folder in our format, or LoCoMo's JSON.")],
    policy: Annotated[
        list[str] | None,
        Option(
            help="router, store-all, random, recent, longest, keywords, all (those six), "
            "router:BUNDLE or llm:MODEL; repeatable.",
            show_default="router",
        ),
    ] = None,
    mode: Annotated[
        Literal["admission", "recall", "answer"], Option(help="How far to go.")
    ] = "answer",
    rerank: bool = True,
    sample: Annotated[int | None, Option(min=1, help="Ask only this many questions.")] = None,
    ablate: Annotated[
        list[str] | None, Option(help="Also run without this ranking signal; repeatable.")
    ] = None,
    json_file: Annotated[Path | None, Option("--json", help="Write the results here.")] = None,
    plot: Annotated[Path | None, Option(help="Draw quality against storage here.")] = None,
    profile: options.Profile = None,
    router: options.Router = None,
    threshold: options.Threshold = None,
    reader: options.Reader = None,
    reader_url: options.ReaderUrl = None,
    config: options.Config = None,
) -> None:
    """Measure admission, retrieval and answers, in a store of its own."""
    settings = options.settings_from(
        config,
        profile=profile,
        router=router,
        threshold=threshold,
        reader=reader,
        reader_url=reader_url,
    )
    if not (find_spec("nltk") and find_spec("matplotlib")):
        raise SetupError("eval needs the eval extra; in the checkout, run pip install '.[eval]'")
    from memrouter.evaluation import report
    from memrouter.evaluation.comparison import POLICIES, Comparison
    from memrouter.evaluation.datasets import read_dataset

    comparison = Comparison(read_dataset(data), settings, mode, rerank, sample, ablate or [], track)
    names = [
        each for name in policy or ["router"] for each in (POLICIES if name == "all" else [name])
    ]
    results = [result for name in names for result in comparison.run(name)]
    print(report.table(results))
    if json_file:
        json_file.write_text(json.dumps([r.model_dump() for r in results], indent=2), "utf-8")
    if plot:
        report.plot([result for result in results if result.policy in names], plot)
