"""Class-incremental ImageNet-1000, with a ResNet-18 column for each task, streamed from disk.

    python -m experiments.imagenet --data_dir=ILSVRC2012 --exemplars_per_class=20

It needs a GPU in practice. No result on ImageNet itself has been measured.
"""

import dataclasses

from jaxinc import recipes
from jaxinc.cli.experiment import main
from jaxinc.data import custom
from jaxinc.data.augmentation import Zoom
from jaxinc.recipes import FromScratchPreset, Preset, create_paper_preset
from jaxinc.runner.definition import Experiment

_FROM_SCRATCH = FromScratchPreset(
    "resnet18",
    dataclasses.replace(recipes.SHORT_COLUMN, epochs=10, batch_size=128, min_steps=0),
    augmentations=(Zoom(min_area=0.35),),
)
# The other backbones were pretrained on ImageNet's labels.
_DEFAULT = Preset("dinov2_small", 224, columns=_FROM_SCRATCH, baselines=_FROM_SCRATCH)

EXPERIMENT = Experiment(
    name="imagenet",
    description=__doc__,
    load=custom.load,
    class_count=1000,
    increments=10,
    method="columns",
    presets={
        "default": _DEFAULT,
        "paper": create_paper_preset("resnet18", "resnet18"),
        "quick": dataclasses.replace(_DEFAULT, train_per_class=20, test_per_class=5),
    },
    shows_top5=True,
    max_in_memory_bytes=0,
)

if __name__ == "__main__":
    main(EXPERIMENT)
