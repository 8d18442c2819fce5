"""Class-incremental CIFAR-100, with a head for each task on a frozen backbone.

    python -m experiments.cifar100 --increments=20

Expect a final accuracy of about 79% for gaussian and 54% for max_logit, where
Hafeez (2020) reports 43.6%. For progressive columns, with about 52% for gaussian:

    python -m experiments.cifar100 --increments=10 --method=columns --exemplars_per_class=100
"""

import dataclasses

from jaxinc import recipes
from jaxinc.cli.experiment import main
from jaxinc.data import cifar100
from jaxinc.recipes import Preset, create_paper_preset
from jaxinc.runner.definition import Experiment, PublishedResult


def _list_published_results(
    source: str, readout: str, accuracies: dict[int, tuple[float, float]], **conditions: object
) -> list[PublishedResult]:
    """Return a result for each entry of `accuracies`: the final and average, by task count."""
    conditions |= {"train_images": 50_000, "test_images": 10_000}
    return [
        PublishedResult(
            source, readout, *pair, {**conditions, "task_sizes": [100 // count] * count}
        )
        for count, pair in accuracies.items()
    ]


_THESIS = {5: (57.0, 66.9), 10: (51.1, 63.9), 20: (43.6, 57.6)}
_ICARL, _BIC = {10: (50.7, 65.3), 20: (43.8, 61.2)}, {10: (53.5, 68.8), 20: (47.0, 66.5)}
_DYTOX, _REHEARSAL = "DyTox's erratum, full length", {"backbone": "resnet32", "memory": 2000}
_FROZEN = {"method": "heads", "backbone": "resnet34", "image_size": 224}


EXPERIMENT = Experiment(
    name="cifar100",
    description=__doc__,
    load=cifar100.load,
    class_count=100,
    increments=20,
    presets={
        "default": Preset("resnet34", 224),
        "fast": Preset("resnet34", 128, dataclasses.replace(recipes.SHORT, learning_rate=0.003)),
        "paper": dataclasses.replace(create_paper_preset(), batch_size_by_task_count={20: 32}),
        "quick": Preset(
            "resnet34",
            64,
            dataclasses.replace(recipes.SHORT, batch_size=32, min_steps=12),
            train_per_class=25,
            test_per_class=10,
        ),
    },
    published=(
        *_list_published_results("Hafeez 2020, 150 epochs", "max_logit", _THESIS, **_FROZEN),
        *_list_published_results(_DYTOX, "exemplar_mean", _ICARL, method="icarl", **_REHEARSAL),
        *_list_published_results(_DYTOX, "bias_corrected", _BIC, method="bic", **_REHEARSAL),
    ),
)

if __name__ == "__main__":
    main(EXPERIMENT)
