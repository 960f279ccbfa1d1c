"""The baseline of the speed targets: a program that passes photos through the default backbone, and does nothing else.

    python benchmarks/bare.py VIEWS.json

The file lists each photo's path with the (width, height) at which the model sees it. Photos of one shape go through
transformers' network four at a time, which is the quickest batch on a processor, in the quickest precision.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image


@torch.inference_mode()
def main() -> None:
    by_shape = defaultdict(list)
    for path, (width, height) in json.loads(Path(sys.argv[1]).read_bytes()):
        by_shape[width, height].append(path)
    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True)
    for shape, paths in by_shape.items():
        for start in range(0, len(paths), 4):
            photos = (Image.open(path).convert("RGB") for path in paths[start : start + 4])
            views = np.stack([np.asarray(photo.resize(shape)) for photo in photos])
            with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
                network((torch.from_numpy(views).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)


if __name__ == "__main__":
    main()
