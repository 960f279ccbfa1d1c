"""The audit's time, as a ratio to one pass of the backbone over the test photos in the same process.

python benchmarks/audit_cost.py RUN DATA
"""

import argparse
import time
from collections.abc import Callable

import concept_xai as cx
from concept_xai.backbones.features import cached_features, live_features
from concept_xai.utils.console import batches


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("data")
    arguments = parser.parse_args()
    model, data, audit = cx.load(arguments.run), cx.load_data(arguments.data), cx.audit
    cached_features(model.backbone, data.samples)
    read = live_features(model.backbone)
    one_pass = seconds(lambda: sum(len(read(batch).token) for batch in batches(data.split("test"), 16)))
    print(f"one pass: {one_pass:.0f} s")
    for name, work in {
        "no edited photos": lambda: audit(model, data, sample=0, square=48),
        "100 edited photos": lambda: audit(model, data, square=48),
    }.items():
        taken = seconds(work)
        print(f"{name}: {taken:.0f} s, {taken / one_pass:.2f} of a pass", flush=True)


if __name__ == "__main__":
    main()
