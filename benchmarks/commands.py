"""The rows of speed.py that time whole commands, each in a process of its own and with its start-up."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import growth

import concept_xai as cx
from concept_xai.data.dataset import Sample
from concept_xai.data.tables import write_table

Row = tuple[str, str, str]  # the work, the figure and the target
MAIN = "import sys; from concept_xai.cli.parser import main; sys.exit(main())"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # at the peak


def ratio(ours: float, baseline: float, unit: str = "s") -> str:
    return f"{ours / baseline:.2f} ({ours:.1f} {unit} / {baseline:.1f} {unit})"


def scratch() -> Path:
    return Path(os.environ["CONCEPT_XAI_CACHE"])


def cost(code: str, arguments: Sequence[object] = (), cache: str = "cache") -> Cost:
    """Of Python's running `code`."""
    # A child's peak includes its parent's size, so a small process starts it.
    starter = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True); "
        "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", starter, sys.executable, "-c", code, *map(str, arguments)]
    environment, start = os.environ | {"CONCEPT_XAI_CACHE": str(scratch() / cache)}, time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu_seconds, peak = map(float, done.stdout.split())
    return Cost(time.perf_counter() - start, cpu_seconds, peak / (1e9 if sys.platform == "darwin" else 1e6))


def command(*arguments: object, cache: str = "cache") -> Cost:
    return cost(MAIN, arguments, cache=cache)


def fit_arguments(photos: Path, concepts: Path, clicks: Path, out: Path) -> list[object]:
    return ["fit", photos, "--concepts", concepts, "--clicks", clicks, "--view", "centre", "--out", out, "--overwrite"]


def small_fit(folder: Path, step: int) -> list[object]:
    """The arguments of a fit on the clicked photos, and on one in `step` of the other training photos."""
    out, _, photos = growth.copied(folder, 1)
    training = [(name, sample) for name, sample in photos if sample.split == "train"]
    chosen = [(name, sample) for n, (name, sample) in enumerate(training) if sample.marks or n % step == 0]
    write_table(out / "images.csv", ["image", "class", "split"], [(n, s.class_name, s.split) for n, s in chosen])
    return fit_arguments(out / "images.csv", folder / "concepts.csv", out / "clicks.csv", scratch() / "run")


def bare_seconds(run: Path, photos: Sequence[Sample]) -> float:
    """Those of bare.py, on the views that the model in `run` has of `photos`."""
    view = cx.load(run).backbone.view
    views = [(str(photo.path), view.geometry(photo.size).extent) for photo in photos]
    (scratch() / "views.json").write_text(json.dumps(views))
    return cost(Path(__file__).with_name("bare.py").read_text(), [scratch() / "views.json"]).seconds


def targets(folder: Path) -> Iterator[Row]:
    """With the default settings. Each baseline runs right beside its command, against a drifting machine."""
    data, run, other = cx.load_data(folder), scratch() / "run", scratch() / "other"
    fit = ["fit", folder, "--overwrite", "--concepts"]
    first = command(*fit, folder / "concepts.csv", "--clicks", folder / "clicks-20.csv", "--out", run)
    yield "first fit / bare backbone", ratio(first.seconds, bare_seconds(run, data.split("train"))), "at most 1.25"

    (fewer := scratch() / "fewer.csv").write_text("".join((folder / "concepts.csv").read_text().splitlines(True)[:-9]))
    again = command(*fit, fewer, "--clicks", folder / "clicks-20b.csv", "--out", other)
    yield "fit with other concepts and clicks / first", ratio(again.seconds, first.seconds), "at most 0.12"

    audit = command("audit", run, folder)
    yield "audit of unread test photos / first fit", ratio(audit.seconds, first.seconds), "at most 0.8"
    reread = command("audit", run, folder, "--seed", 1)  # which edits other photos
    yield "audit of read test photos / first fit", ratio(reread.seconds, first.seconds), "at most 0.8"
    yield "audit of the second fit / first fit", ratio(command("audit", other, folder).seconds, first.seconds), ""

    photos = data.split("test")[:400]
    many = command("explain", run, *(photo.path for photo in photos), "--json", run.with_suffix(".json"), cache="empty")
    yield "explain, 400 photos / bare backbone", ratio(many.seconds, bare_seconds(run, photos)), "at most 1.1"
    pairs = [(command("explain", run, photos[0].path).seconds, cost("import torch").seconds) for _ in range(7)]
    ours, baseline = (statistics.median(each) for each in zip(*pairs, strict=True))
    yield "explain, one photo / import torch", ratio(ours, baseline), "at most 1.4"
    peaks = {"first fit": first, "second fit": again, "audit": audit, "explain": many}
    yield "peak memory in GB", ", ".join(f"{name} {one.gigabytes:.2f}" for name, one in peaks.items()), "under 2"


def beside_busy(fit: Sequence[object], name: str) -> Row:
    alone = command(*fit, cache=f"{name} alone")
    with ExitStack() as stack:
        for _ in range(2):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        beside = command(*fit, cache=f"{name} beside").seconds
    figure = f"{ratio(beside, alone.cpu_seconds)}, alone {alone.seconds:.0f} s"
    return f"{name} beside two busy / its CPU time", figure, "at most 1.15"


def beside_busy_processes(folder: Path) -> Iterator[Row]:
    whole = fit_arguments(folder, folder / "concepts.csv", folder / "clicks-20.csv", scratch() / "run")
    yield beside_busy(whole, "first fit")
    yield beside_busy(small_fit(folder, 5), "small fit")


def table_growth(folder: Path) -> Iterator[Row]:
    command(*small_fit(folder, 15), "--epochs", 1)
    photos = [sample.path for sample in cx.load_data(folder).split("test")]
    few, many = (
        command("explain", scratch() / "run", *photos[:count], "--csv", scratch() / "out.csv") for count in (130, 1300)
    )
    yield "explain --csv, ten times the photos: time", ratio(many.seconds, few.seconds), "at most 11"
    yield "and peak memory", ratio(1000 * many.gigabytes, 1000 * few.gigabytes, "MB"), "at most 1.2"
