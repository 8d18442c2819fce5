"""The ImageNet experiment on a small network. As a command, it records its decode count."""

import dataclasses
import os
from pathlib import Path

from experiments import imagenet
from jaxinc import Recipe, Zoom
from jaxinc.cli.experiment import main
from jaxinc.data.images import reader
from jaxinc.nn.backbones.column import ARCHITECTURES, ArchitectureSpec
from jaxinc.recipes import FromScratchPreset, Preset

ARCHITECTURES.register("two_levels", ArchitectureSpec((1, 1), 4, 32, large_stem=True))
_SCRATCH = FromScratchPreset("two_levels", Recipe(3, 8, 0.05), (Zoom(0.5),))
EXPERIMENT = dataclasses.replace(
    imagenet.EXPERIMENT,
    increments=2,
    presets={"default": Preset("tiny", 32, columns=_SCRATCH, baselines=_SCRATCH)},
)


if __name__ == "__main__":
    decode_calls, decode = [], reader.decode_image
    reader.decode_image = lambda *arguments: (decode_calls.append(arguments), decode(*arguments))[1]
    main(EXPERIMENT)
    Path(os.environ["DECODE_COUNT_FILE"]).write_text(str(len(decode_calls)))
