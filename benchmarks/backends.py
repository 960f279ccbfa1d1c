"""Ways to run the default backbone on a processor: the time of each, and what it does to a model's predictions.

    python benchmarks/backends.py FOLDER [--photos N]

FOLDER is a sample of CUB with concepts.csv and clicks-20.csv. One model on centre squares reads the features of each
way. The ways take turns on the same batches, so a drifting machine slows all alike. It needs the extra `onnx`, and a
C++ compiler for torch.compile.
"""

import argparse
import logging
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import Tensor, nn

import concept_xai as cx
from concept_xai.backbones.backbone import as_features
from concept_xai.data.images import open_photo
from concept_xai.utils.messages import batches

Network = Callable[[Tensor], Tensor]  # from normalised pixels (4, 3, 224, 224) to tokens (4, 257, width)


def in_bfloat16(network: Network) -> Network:
    return torch.autocast("cpu", torch.bfloat16)(network)  # type: ignore[no-any-return]


def in_onnxruntime(file: Path) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would slow the next way
    session = onnxruntime.InferenceSession(file, options)
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


def ways(network: nn.Module, folder: Path) -> dict[str, Network]:
    exact, int8 = folder / "exact.onnx", folder / "int8.onnx"
    program = torch.onnx.export(network, (torch.zeros(4, 3, 224, 224),), input_names=["pixels"], verbose=False)
    assert program is not None
    graph = program.model_proto
    del graph.graph.value_info[:]  # the quantiser infers these shapes again
    exact.write_bytes(graph.SerializeToString())
    quantize_dynamic(exact, int8, op_types_to_quantize=["MatMul"], per_channel=True)
    return {
        "single precision": network,
        "bfloat16": in_bfloat16(network),
        "torch.compile, bfloat16": in_bfloat16(torch.compile(network)),
        "ONNX Runtime": in_onnxruntime(exact),
        "ONNX Runtime, int8": in_onnxruntime(int8),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=600, help="test photos to read, a multiple of 4")
    arguments = parser.parse_args()
    logging.getLogger("concept_xai").setLevel("ERROR")
    folder = arguments.folder
    data = cx.load_data(folder, concepts=folder / "concepts.csv", clicks=folder / "clicks-20.csv")
    with tempfile.TemporaryDirectory() as scratch:
        cx.fit(data, view="centre", device="cpu", options={"validation": 0}).save(Path(scratch, "run"))
        model = cx.load(Path(scratch, "run"), device="cpu")
        networks = ways(model.backbone.network, Path(scratch))
    photos, view = random.Random(0).sample(data.split("test"), arguments.photos), model.backbone.view
    times, predictions = defaultdict(list), defaultdict(list)
    with torch.no_grad():
        for batch in batches(photos, 4):
            pixels = view.pixels(open_photo(photo.path) for photo in batch)
            for name, network in networks.items():
                start = time.perf_counter()
                tokens = network(view.normalise(pixels))
                times[name].append(time.perf_counter() - start)
                predictions[name].append(model.classify(as_features(tokens.float()).with_colours(pixels)).argmax(dim=1))
    for name, (first, *rest) in times.items():
        predicted = torch.cat(predictions[name])
        changed = (predicted != torch.cat(predictions["single precision"])).float().mean()
        right = (predicted == data.class_indices(photos)).float().mean()
        speed = f"{250 * sum(rest) / len(rest):.0f} ms a photo, first batch {first:.1f} s"
        print(f"{name:<26}{speed}, accuracy {right:.1%}, {changed:.1%} of {len(photos)} predictions changed")


if __name__ == "__main__":
    main()
