"""Any method, on train/ and test/ image directories or on a TFDS image data set.

python -m experiments.custom --data_dir=images --increments=4
python -m experiments.custom --dataset=oxford_flowers102 --method=columns
"""

from jaxinc.cli.experiment import main
from jaxinc.data import custom
from jaxinc.recipes import Preset, create_paper_preset
from jaxinc.runner.definition import Experiment

EXPERIMENT = Experiment(
    name="custom",
    description=__doc__,
    load=custom.load,
    class_count=None,
    increments=5,
    method="frozen",
    presets={
        "default": Preset("dinov2_small", 224),
        "paper": create_paper_preset(),
        "quick": Preset("resnet18", 64, train_per_class=25, test_per_class=10),
    },
)

if __name__ == "__main__":
    main(EXPERIMENT)
