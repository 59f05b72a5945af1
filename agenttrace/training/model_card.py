"""The page in a bundle that says what its models are, and how far to trust them."""

import io
from collections.abc import Sequence

import polars as pl

from agenttrace.base.results import sections_of
from agenttrace.base.sections import readable
from agenttrace.base.version import __version__
from agenttrace.training.evaluation import Evaluation
from agenttrace.training.fitting import Fitted
from agenttrace.training.registry import TRAINERS
from agenttrace.training.trainer import Trained
from agenttrace.training.words import MIN_SESSIONS_PER_WORD
from agenttrace.workload.snapshot import Workload
from agenttrace_predictors.inputs import INPUTS, NUMBER_FIELDS, TEXT_FIELDS

MODEL_CARD = "MODEL_CARD.md"
CALIBRATION_PLOT = "calibration.png"
_FIELDS = TEXT_FIELDS | NUMBER_FIELDS
_LISTS = [(name, *each) for name, each in INPUTS.items() if each.length]


def card_files(fitted: Fitted, evaluation: Evaluation, kept: Sequence[str]) -> dict[str, bytes]:
    (section,), data, trained = sections_of(evaluation), fitted.data, fitted.trained
    parts = [
        "# Model card",
        f"Trained by agenttrace {__version__} with seed {fitted.options.seed}. "
        "`manifest.json` lists each graph's inputs and outputs.",
        "\n".join(_about(name, result) for name, result in trained.items()),
        *(
            f"`{name}` is from an earlier fit. The manifest has its data and figures."
            for name in kept
        ),
        "## Data",
        _markdown(pl.DataFrame([_side("training", data.train), _side("held out", data.held_out)])),
        f"Split: {data.method}. The models know names and argument words that "
        f"{MIN_SESSIONS_PER_WORD} or more training sessions used, "
        + (
            "as salted hashes."
            if fitted.options.hash_vocabulary
            else "and the files hold them in plain text."
        ),
        "## Results",
        *([] if section.table is None else [_markdown(section.table)]),
        *section.all_notes,
    ]
    files = {}
    if section.charts:
        image = io.BytesIO()
        evaluation.plot().savefig(image, format="png", dpi=80, metadata={"Software": None})
        files[CALIBRATION_PLOT] = image.getvalue()
        parts += ["## Calibration", f"![Predicted against observed]({CALIBRATION_PLOT})"]
    parts += [
        "## Inputs",
        "An input is a field of the request or tool call, or a list of a field's earlier values.",
        _markdown(pl.DataFrame([*_FIELDS.items()], ["field", "meaning"], orient="row")),
        _markdown(pl.DataFrame(_LISTS, ["list", "field", "length", "over"], orient="row")),
    ]
    return {MODEL_CARD: ("\n\n".join(parts) + "\n").encode(), **files}


def _about(name: str, trained: Trained) -> str:
    about = f"- `{name}` predicts {TRAINERS[name].summary}."
    methods = [
        f"`{method}` (the default)" if model is trained.model else f"`{method}`"
        for method, model in trained.methods.items()
    ]
    return f"{about} Methods: {', '.join(methods)}." if methods else about


def _side(name: str, workload: Workload) -> dict[str, object]:
    days = workload.sessions["start_time"].drop_nulls().dt.date().cast(pl.String).sort()
    return {
        "part": name,
        "formats": ", ".join(workload.sessions["format"].unique().sort()),
        "sessions": workload.sessions.height,
        "requests": workload.requests.height,
        "tool calls": workload.tool_calls.height,
        "sessions began": f"{days[0]} to {days[-1]}" if len(days) else "-",
    }


def _markdown(table: pl.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.width, *readable(table).rows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
