"""The rows of speed.py that time whole commands, each in a process of its own and with its start-up."""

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


def whole_commands(folder: Path) -> Iterator[Row]:
    photos = [sample.path for sample in cx.load_data(folder).split("test")[:400]]
    run = scratch() / "run"
    explain = ["explain", run, *photos, "--json", run.with_suffix(".json")]
    steps = {
        "first fit": fit_arguments(folder, folder / "concepts.csv", folder / "clicks-20.csv", run),
        "explain, 400 photos": explain,
        "default audit": ["audit", run, folder],
        "explain, once those photos are cached": explain,
    }
    for work, arguments in steps.items():
        yield work, f"{command(*arguments).seconds:.1f} s", ""
    (fewer := scratch() / "fewer.csv").write_text("".join((folder / "concepts.csv").read_text().splitlines(True)[:-1]))
    again = command(*fit_arguments(folder, fewer, folder / "clicks-20.csv", scratch() / "run"), "--set", "validation=0")
    yield "fit with other concepts, validation=0", f"{again.seconds:.1f} s", ""


def start_up(folder: Path) -> Iterator[Row]:
    command(*small_fit(folder, 15), "--epochs", 1)
    explain = ["explain", scratch() / "run", next(folder.rglob("*.jpg"))]
    pairs = [(command(*explain).seconds, cost("import torch").seconds) for _ in range(7)]
    ours, baseline = (statistics.median(each) for each in zip(*pairs, strict=True))
    yield "explain, one photo / import torch", ratio(ours, baseline), "under 2"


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
