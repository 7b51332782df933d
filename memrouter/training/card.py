"""The model card that goes into each bundle."""

from memrouter.routing.bundle import CONFIG, Bundle
from memrouter.training.recipe import Recipe


def model_card(bundle: Bundle, recipe: Recipe, turns: int, parameters: int) -> str:
    shape = bundle.architecture
    goal = (
        f"keep {recipe.keep_evidence:.1%} of the ADD turns"
        if recipe.keep_evidence
        else f"store {recipe.store_share:.1%} of the turns"
    )
    rows = "\n".join(
        f"| {name} | {m.turns:,} | {m.stored:.1%} | {m.evidence_kept:.3f} "
        f"| {m.content_type_macro_f1:.3f} |"
        for name, m in bundle.held_out.items()
    )
    return f"""\
# Router {bundle.version}

A MemRouter bundle. It scores whether a chat turn is worth remembering, and names its content type.

| | |
|---|---|
| Encoder (frozen) | {shape.encoder}, {shape.encoding} |
| Backbone (frozen) | {shape.backbone or "none"} |
| Context | {shape.context_chunks} × {shape.chunk_turns} turns |
| Trained parameters | {parameters:,} |
| Training | {turns:,} turns, seed {recipe.seed}; `{CONFIG}` lists the files |
| Threshold | {bundle.threshold}, set to {goal} of the validation conversations |
| Languages | {", ".join(bundle.languages)}; a turn in any other is admitted unjudged |

## Conversations left out of training and calibration

| Conversations | Turns | Stored | ADD turns kept | Content type macro-F1 |
|---|---|---|---|---|
{rows}

The figures measure agreement with the labels. Chats unlike the training files can score worse.
"""
