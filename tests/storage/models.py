"""Small models for the storage and checkpoint tests."""

import json

import numpy as np

import jaxinc
from jaxinc.storage import json_io
from tests.generated_images import COLOR_BACKBONE, generate_image

IMAGES = {
    name: [generate_image(class_seed, image_seed) for image_seed in range(3)]
    for class_seed, name in enumerate("abc")
}
FROZEN_METHOD = jaxinc.recipes.frozen("custom", 32)


def create_task(class_name, image_size, image_seeds=range(3)):
    shape = image_size, image_size
    images = np.stack([generate_image(ord(class_name), seed, shape) for seed in image_seeds])
    return jaxinc.Task([class_name], images, [0] * len(images))


def learn_state(*tasks, method=FROZEN_METHOD):
    state = jaxinc.init(method, backbone=COLOR_BACKBONE)
    for task in tasks:
        state = jaxinc.learn(method, state, task)
    return state


def edit_record(file, dotted_key, value):
    """Set one value in a record and update its checksum, as another version would write it."""
    content = parent = json_io.read_json(file)
    *parent_keys, key = dotted_key.split(".")
    for parent_key in parent_keys:
        parent = parent[int(parent_key) if isinstance(parent, list) else parent_key]
    parent[key] = value
    file.write_text(json.dumps({**content, "checksum": json_io._compute_checksum(content)}))
