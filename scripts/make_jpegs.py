"""Write JPEGs in ImageNet's directory layout, to run `experiments.imagenet` without ImageNet."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

_CLASS_COUNT = 6


def write_noise_image(
    path: Path, color: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> None:
    """Write an image of the RGB `color` plus noise from 0 to 99, and create its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((color + rng.integers(0, 100, (*shape, 3))).astype(np.uint8)).save(path)


def write_jpegs(directory: Path, per_class: int, side: int = 40) -> Path:
    """Write six classes of different colors into train/ and val/, and an unlabeled test/ image.

    Args:
        directory: The output directory.
        per_class: The training images per class. val/ has half as many.
        side: The minimum height and width. Each is up to 8 pixels larger, at random.

    Returns:
        `directory`.
    """
    rng = np.random.default_rng(0)
    for split, image_count in (("train", per_class), ("val", per_class // 2)):
        for label in range(_CLASS_COUNT):
            color = 150 * np.array([(label + 1) >> bit & 1 for bit in range(3)])
            for index in range(image_count):
                shape = tuple(rng.integers(side, side + 9, 2))
                write_noise_image(
                    directory / split / f"n{label:08}/{index}.JPEG", color, shape, rng
                )
    (directory / "test").mkdir()
    Image.new("RGB", (8, 8)).save(directory / "test/unlabelled.JPEG")
    return directory


def main() -> None:
    """Write images of about 256 pixels per side."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("images_per_class", type=int)
    flags = parser.parse_args()
    write_jpegs(flags.output_directory, flags.images_per_class, side=256)


if __name__ == "__main__":
    main()
