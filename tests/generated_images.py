"""Small images that even random weights can separate, and a fast classifier for them."""

import flax.linen as nn
import numpy as np
from PIL import Image

import jaxinc


class ColorBackbone(nn.Module):
    """Its features are the mean colours of 8 x 8 patches."""

    def __call__(self, x):
        return nn.avg_pool(x, (8, 8), (8, 8)).reshape(x.shape[0], -1)


COLOR_BACKBONE = jaxinc.CustomBackbone(ColorBackbone(), {})


def create_classifier(directory, **options):
    return jaxinc.Classifier(directory, backbone=COLOR_BACKBONE, image_size=32, **options)


def generate_image(class_seed, image_seed=0, size=(48, 40)):
    """Return a smooth random pattern for `class_seed`, plus weaker noise for `image_seed`."""
    pattern, noise = (
        np.random.default_rng(seed).random((4, 4, 3))
        for seed in (class_seed, [class_seed, image_seed, 1])
    )
    image = Image.fromarray((200 * pattern + 55 * noise).astype(np.uint8))
    return image.resize(size, Image.Resampling.BICUBIC)


def write_classes(directory, class_seeds, image_seeds=range(4), suffix=".png"):
    """Write a subdirectory of images for each name in `class_seeds`, and return `directory`."""
    for name, class_seed in class_seeds.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        for image_seed in image_seeds:
            generate_image(class_seed, image_seed).save(directory / name / f"{image_seed}{suffix}")
    return directory


def predict_probabilities(model, class_seeds=range(4)):
    """Return probabilities on blends of two classes, with the columns sorted by class name."""
    blends = [
        Image.blend(generate_image(seed, 99), generate_image(seed + 1, 99), 0.5)
        for seed in class_seeds
    ]
    rows = (sorted(p.top, key=lambda entry: entry.label) for p in model.predict(blends, top=99))
    return np.array([[entry.probability for entry in row] for row in rows])


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
