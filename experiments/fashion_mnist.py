"""Class-incremental Fashion-MNIST, with a column for each of 10 tasks of one class.

    python -m experiments.fashion_mnist --train_per_class=1000 --exemplars_per_class=100

Expect a final accuracy of about 87% for gaussian and 83% for fc.
"""

import dataclasses

from jaxinc import recipes
from jaxinc.cli.experiment import main
from jaxinc.data import fashion_mnist
from jaxinc.recipes import FromScratchPreset, Preset, create_paper_preset
from jaxinc.runner.definition import Experiment

# A single-class task needs few epochs, and its negative examples double the epoch's length.
_FROM_SCRATCH = FromScratchPreset(
    recipe=dataclasses.replace(recipes.SHORT_COLUMN, epochs=2, min_steps=20)
)

EXPERIMENT = Experiment(
    name="fashion_mnist",
    description=__doc__,
    load=fashion_mnist.load,
    class_count=10,
    increments=10,
    method="columns",
    presets={
        "default": Preset("resnet18", 64, columns=_FROM_SCRATCH),
        "paper": create_paper_preset(),
        "quick": Preset(
            "resnet18", 32, train_per_class=160, test_per_class=50, columns=_FROM_SCRATCH
        ),
    },
)

if __name__ == "__main__":
    main(EXPERIMENT)
