"""Fill the cache with CLIP's embeddings for the sample experiments, in bfloat16.

On a CPU that has bfloat16 this is about three times as fast as the fits' own single precision. The embeddings'
cosine with the exact ones is about 0.9999, and the cache does not tell the two apart.

    python benchmarks/clip_in_bfloat16.py SAMPLES
"""

import sys
from pathlib import Path

import torch

from concept_xai.backbones.features import cached_features
from concept_xai.core.options import Options
from concept_xai.papers.datasets import load_set
from concept_xai.teachers.clip import Clip, ClipTeacher

folder, clip = Path(sys.argv[1]), Clip(Options.clip_model, torch.device("cpu"))
whole, thinned = load_set("cub50", folder), load_set("cub50-clip", folder)
teacher = ClipTeacher(thinned, thinned.split("train"), clip, Options.crop_size, cells=7)
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
    cached_features(clip.backbone, whole.samples)
    teacher.scores(thinned.split("train")[:1])  # the first question has it look at all its photos
