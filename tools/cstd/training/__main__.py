"""Trains on a pack where only torch, torchvision, numpy, scipy, pillow and safetensors are."""

import argparse
from pathlib import Path

from cstd.training.loop import train
from cstd.training.pack import Pack
from cstd.training.recipes import RECIPES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--model", choices=RECIPES, default="default")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--start-from", type=Path)
    parser.add_argument("--compile", action="store_true")
    given = parser.parse_args()
    pack = Pack.load(given.pack)
    for state in train(
        pack, given.model, given.run, given.minutes, given.start_from, compiled=given.compile
    ):
        print(state, flush=True)
