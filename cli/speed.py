"""The benchmarks' command."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Argument, Option

from .options import HERE, Device, Folder, Json, workspace_at
from .terminal import err, out

if TYPE_CHECKING:
    from ..experiments.benchmarks.timing import Result

_NAMES = (
    "search, features, finetune, mining, scoring, classes, cache, startup: the default. "
    "Only when named: host, cold, coco, confidence, precision, detector, trunk, step, rival."
)


def bench(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help=_NAMES)] = None,
    images: Annotated[
        int, Option(min=1, help="The size of the large inputs; the small are a tenth of it.")
    ] = 100,
    as_json: Json = False,
    folder: Folder = HERE,
    device: Device = None,
) -> None:
    """Time each stage beside its baseline, on the workspace's data and network."""
    from ..experiments.benchmarks import hardware, suite

    workspace = workspace_at(folder, device)
    results, failures = suite.bench(workspace, names or (), images)
    machine = hardware.describe(workspace.run.machine)
    if as_json:
        rows = [asdict(result) | {"ratio": result.ratio} for result in results]
        print(json.dumps({"hardware": machine, "results": rows, "not_measured": failures}))
    else:
        out.print(machine)
        for result in results:
            out.print(f"\n{result.work}", style="bold")
            out.print(*(f"  {line}" for line in _lines(result)), sep="\n")
    for name, reason in failures.items():
        err.print(f"Not measured in {name}: {reason}", style="yellow")


def _lines(result: "Result") -> list[str]:
    def amount(value: float) -> str:
        return decimal(round(value)) if result.unit == "B" else f"{value:.3g} {result.unit}"

    lines, verdict = [f"ours: {amount(result.ours)}"], []
    if result.theirs is not None:
        lines.append(f"{result.baseline}: {amount(result.theirs)}")
    if result.ratio:
        verdict.append(f"{result.ratio:.1f}x")
    if result.spread:
        form = "{:.1f}x to {:.1f}x" if result.theirs else "{:.3g} s to {:.3g} s"
        verdict.append(f"turns from {form.format(*result.spread)}")
    if result.share_of_limit:
        verdict.append(f"{result.share_of_limit:.1%} of the hardware's limit")
    if result.peak:
        verdict.append(f"peak memory {decimal(result.peak)}")
    return [*lines, "; ".join(filter(None, [*verdict, result.note]))]
