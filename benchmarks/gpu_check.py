"""Everything that needs a GPU, in under eight minutes and with no download. It writes one small file of results.

    python benchmarks/gpu_check.py [--out FILE] [--rehearse]

It runs tests/test_gpu.py in several processes, and then gpu_speed.py alone. A step that overruns is stopped, and counts
as failed. With --rehearse the CPU stands in for the GPU, without a time limit, to try the check itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

import concept_xai as cx
from concept_xai.utils.files import check_writable, write_text

ROOT, TEST_SECONDS, SPEED_SECONDS = Path(__file__).parents[1], 300, 140


def run(arguments: list[str], seconds: float | None, threads: int | None = None) -> tuple[bool, list[str]]:
    """Whether Python succeeded with these arguments in time, and the lines that it printed."""
    variables = {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "TQDM_DISABLE": "1", "COLUMNS": "300"}
    environment = os.environ | variables | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    settings: dict[str, Any] = {"cwd": ROOT, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run([sys.executable, *arguments], timeout=seconds, **settings)
    except subprocess.TimeoutExpired as error:
        return False, [*(error.stdout or b"").decode(errors="replace").splitlines(), f"Stopped after {seconds} s."]
    return done.returncode == 0, done.stdout.decode(errors="replace").splitlines()


def run_tests(rehearse: bool) -> dict[str, Any]:
    pytest = ["-m", "pytest", "-p", "no:cacheprovider", *["--rehearse-gpu"] * rehearse]
    collected, lines = run([*pytest, "tests/test_gpu.py", "--collect-only", "-q"], None)
    if not collected:
        sys.exit("\n".join(lines))
    tests = [line for line in lines if line.startswith("tests/test_gpu.py::")]
    processes = min(os.cpu_count() or 1, 5)
    shares = [[*pytest, "-v", "--tb=short", *tests[first::processes]] for first in range(processes)]
    with ThreadPoolExecutor(processes) as pool:
        results = list(pool.map(partial(run, seconds=None if rehearse else TEST_SECONDS, threads=1), shares))
    print("\n".join(line for passed, own in results if not passed for line in own))
    lines = [line for _, own in results for line in own]

    def had(outcome: str) -> list[str]:
        return [test for test in tests if any(line.startswith(f"{test} {outcome}") for line in lines)]

    passed, skipped = had("PASSED"), had("SKIPPED")
    return {
        "passed": len(passed),
        "skipped": len(skipped),
        "failed_or_not_reached": [test for test in tests if test not in passed + skipped],
        "errors": [line for line in lines if line.startswith(("FAILED ", "ERROR ", "Stopped after"))],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--rehearse", action="store_true")
    arguments, start = parser.parse_args(), time.perf_counter()
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("there is no CUDA GPU. To try the check on the CPU: make gpu-check REHEARSE=1")
    check_writable(arguments.out)
    print("Running the tests.", flush=True)
    tests = run_tests(arguments.rehearse)
    print("Timing a fine-tune.", flush=True)
    sizes = ["--rehearse", "--photos", "32", "--epochs", "2"] if arguments.rehearse else ["--epochs", "3"]
    timed, speed = run(["benchmarks/gpu_speed.py", "--brief", *sizes], None if arguments.rehearse else SPEED_SECONDS)
    results = {
        "concept_xai_gpu_check": 1,
        "device": "a rehearsal on the CPU" if arguments.rehearse else torch.cuda.get_device_name(),
        "versions": {"concept_xai": cx.__version__, "torch": torch.__version__, "cuda": torch.version.cuda},
        "passed": timed and not tests["failed_or_not_reached"] and not tests["errors"],
        "seconds": round(time.perf_counter() - start),
        "tests": tests,
        "speed": speed[-20:],
    }
    write_text(arguments.out, text := json.dumps(results, indent=1) + "\n")
    print(f"{text}Wrote {arguments.out}.")
    sys.exit(not results["passed"])


if __name__ == "__main__":
    main()
