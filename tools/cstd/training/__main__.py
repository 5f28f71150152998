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
    given = parser.parse_args()
    for state in train(
        Pack.load(given.pack), given.model, given.run, given.minutes, given.start_from
    ):
        print(state, flush=True)
