"""The stored JSON keys, as literals. Existing checkpoints depend on them.

If a test fails after a field was renamed, pin the old key with `stored_as`. Add keys here only
for new fields, which need defaults.
"""

import json

import pytest

import jaxinc
from jaxinc.checkpoint.manifest import Manifest, Step, read_manifest, write_manifest
from jaxinc.core.image_index import ClassImages
from jaxinc.core.learner import LEARNERS
from jaxinc.core.readout import READOUTS
from jaxinc.storage import json_io
from jaxinc.utils.config import get_type_adapter

RECIPE = {
    "epochs": 3,
    "batch_size": 8,
    "learning_rate": 0.05,
    "schedule": "one_cycle",
    "momentum": 0.8,
    "weight_decay": 0.001,
    "min_steps": 6,
    "optimizer": "sgd",
    "drops": [0.5],
    "drop": 0.2,
}
SHIFT = {"kind": "shift", "margin": 0.25, "flip": 0.5}
ZOOM = {"kind": "zoom", "min_area": 0.5, "ratios": [1.0, 2.0], "flip": 0.0}
BACKBONE = {"name": "vit_small", "image_size": 32, "mirror": True}
END_TO_END = {
    "backbone": {"name": "resnet20", "image_size": 32, "width": 4},
    "recipe": RECIPE,
    "stages": [SHIFT, ZOOM],
}
LEARNER_FIELDS = {
    "frozen": {
        "backbone": BACKBONE,
        "adapter": RECIPE,
        "adapter_width": 8,
        "adapter_scale": 0.5,
        "adapter_dropout_rate": 0.2,
    },
    "heads": {
        "backbone": BACKBONE,
        "recipe": RECIPE,
        "augment": False,
        "start": "quiet",
        "confidence": True,
        "width": 3,
        "confidence_budget": 0.4,
        "dropout_rate": 0.2,
    },
    "columns": {**END_TO_END, "lateral": False},
    "finetune": END_TO_END,
    "joint": END_TO_END,
    "lwf": {
        **END_TO_END,
        "distillation_weight": 0.5,
        "per_batch_teacher": True,
        "temperature": 3.0,
    },
    "icarl": {**END_TO_END, "per_batch_teacher": True},
    "eeil": {
        **END_TO_END,
        "balanced_epoch_fraction": 0.5,
        "balanced_learning_rate_scale": 0.2,
        "temperature": 3.0,
    },
    "bic": {
        **END_TO_END,
        "correction_recipe": RECIPE,
        "temperature": 3.0,
        "holdout_interval": 5,
    },
    "packnet": {
        **END_TO_END,
        "pruned": 0.5,
        "retrain_epoch_fraction": 0.25,
        "retrain_learning_rate_scale": 0.2,
    },
}
READOUT_FIELDS = {
    "fc": {"per_class": 2, "recipe": RECIPE},
    "gaussian": {"rank": 5},
    "refitted_gaussian": {"rank": 5},
    "gaussian_fc": {"per_class": 2},
    "ranpac": {"width": 32, "seed": 1},
    "slda": {"shrinkage": 0.01},
    "simplecil": {},
    "task_mean": {},
    "class_mean": {},
    "mean_mode": {},
    "exemplar_mean": {},
    "max_logit": {},
    "bias_corrected": {},
    "confidence": {},
    "task_given": {},
}


def round_trip(config_type, fields):
    return json_io.to_json(get_type_adapter(config_type).validate_python(fields))


@pytest.mark.parametrize(
    ("registry", "pinned"), [(LEARNERS, LEARNER_FIELDS), (READOUTS, READOUT_FIELDS)]
)
def test_every_builtin_kind_is_pinned(registry, pinned):
    builtin_kinds = {kind for kind, cls in registry.items() if cls.__module__.startswith("jaxinc.")}
    assert builtin_kinds == pinned.keys()


@pytest.mark.parametrize("kind", LEARNER_FIELDS)
def test_learner_keys(kind):
    assert round_trip(LEARNERS[kind], LEARNER_FIELDS[kind]) == LEARNER_FIELDS[kind]


@pytest.mark.parametrize("kind", READOUT_FIELDS)
def test_readout_keys(kind):
    assert round_trip(READOUTS[kind], READOUT_FIELDS[kind]) == READOUT_FIELDS[kind]


@pytest.mark.parametrize("memory", [None, {"per_class": None, "ranked": 7}, {"total": 10}])
def test_method_and_memory_keys(memory):
    method = {
        "network": {"kind": "finetune", **LEARNER_FIELDS["finetune"]},
        "readouts": [{"kind": "max_logit"}],
        "memory": memory,
    }
    assert round_trip(jaxinc.Method, method) == method


def test_manifest_keys(tmp_path):
    method = jaxinc.recipes.slda("resnet18", 32)
    image_index = {"a": ClassImages(1, "hashes", (8, 9), True)}
    steps = {1: Step((("a",),), {"shared": "digest"}, ("update",), image_index, 12)}
    normalization = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
    manifest = Manifest(
        *(method, "slda", ("slda",), "resnet18", 32, "weights", steps, {"digest": "shared/1"}),
        *("weights_directory", normalization, {"digest": 100}, False),
    )
    write_manifest(tmp_path, manifest)
    assert read_manifest(tmp_path) == manifest
    stored = json.loads((tmp_path / "manifest.json").read_text())
    assert stored.pop("checksum") and stored.pop("method") == json_io.to_json(method)
    assert stored == {
        "format_version": 4,
        "method_name": "slda",
        "readout_names": ["slda"],
        "backbone_name": "resnet18",
        "image_size": 32,
        "backbone_digest": "weights",
        "steps": {
            "1": {
                "tasks": [["a"]],
                "parts": {"shared": "digest"},
                "lineage": ["update"],
                "ledger": {
                    "a": {"images": 1, "hashes": "hashes", "image_shape": [8, 9], "legacy": True}
                },
                "bit_depth": 12,
            }
        },
        "folders": {"digest": "shared/1"},
        "weights_dir": "weights_directory",
        "normalization": [[0.5, 0.5, 0.5], [0.25, 0.25, 0.25]],
        "part_bytes": {"digest": 100},
        "keeps_history": False,
    }
