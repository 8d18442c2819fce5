"""The CIFAR-100 pipeline on scikit-learn's digits, in 5 tasks, with no data set to download.

    python -m experiments.digits

Expect a final accuracy of about 99% for gaussian and 63% for max_logit, in under a minute.
"""

import dataclasses

from jaxinc.cli.experiment import main
from jaxinc.data import digits
from jaxinc.data.augmentation import Shift
from jaxinc.recipes import FromScratchPreset, Preset, create_paper_preset
from jaxinc.runner.definition import Experiment

# A horizontal flip does not preserve a digit's class.
_UNMIRRORED = (Shift(flip=0),)
_DEFAULT = Preset(
    "resnet18",
    64,
    columns=FromScratchPreset("resnet20", augmentations=_UNMIRRORED),
    baselines=FromScratchPreset("resnet32", augmentations=_UNMIRRORED),
)

EXPERIMENT = Experiment(
    name="digits",
    description=__doc__,
    load=digits.load,
    class_count=10,
    increments=5,
    memory=200,
    presets={
        "default": _DEFAULT,
        "paper": create_paper_preset(),
        "quick": dataclasses.replace(
            _DEFAULT, image_size=32, train_per_class=30, test_per_class=10
        ),
    },
)

if __name__ == "__main__":
    main(EXPERIMENT)
