"""Random augmentations of a single image, as JAX functions that run on the device.

They precede the backbone, because a flipped feature map is not the flipped image's feature map.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float, Key, UInt8

from jaxinc.utils.config import Fraction, config_class

type Image = UInt8[Array, "height width 3"]


@config_class
class Shift:
    """Flip an image horizontally at random, pad it with zeros, and crop it at a random offset.

    Attributes:
        margin: The padding on each side, as a fraction of that axis: 4 pixels of 32 by default.
        flip: The probability of a horizontal flip.
        kind: The tag that identifies this class in stored JSON.

    Raises:
        InputError: If `margin` or `flip` is not from 0 to 1.

    Example:
        >>> Shift(flip=0)(jnp.zeros((32, 32, 3), jnp.uint8), jax.random.key(0)).shape
        (32, 32, 3)
    """

    margin: Fraction = 1 / 8
    flip: Fraction = 0.5
    kind: Literal["shift"] = "shift"

    def __call__(self, image: Image, key: Key[Array, ""]) -> Image:
        """Return the augmentation of `image` that the PRNG key `key` determines."""
        flip_key, crop_key = jax.random.split(key)
        image = _flip_randomly(image, flip_key, self.flip)
        margins = (*(int(side * self.margin) for side in image.shape[:2]), 0)
        padded = jnp.pad(image, [(margin, margin) for margin in margins])
        offsets = jax.random.randint(crop_key, (3,), 0, 2 * jnp.array(margins) + 1)
        return jax.lax.dynamic_slice(padded, list(offsets), image.shape)


@config_class
class Zoom:
    """Flip an image horizontally at random, and resize a random crop to the image's size.

    Attributes:
        min_area: The minimum area of the crop, as a fraction of the image's area.
        ratios: The bounds of the crop's aspect ratio (width / height), sampled log-uniformly.
        flip: The probability of a horizontal flip.
        kind: The tag that identifies this class in stored JSON.

    Raises:
        InputError: If `min_area` or `flip` is not from 0 to 1, or `ratios` is not two positive
            numbers.

    Example:
        >>> Zoom(min_area=0.5, ratios=[1, 2])
        Zoom(min_area=0.5, ratios=(1.0, 2.0), flip=0.5, kind='zoom')
    """

    min_area: Fraction = 0.05
    ratios: tuple[pydantic.PositiveFloat, pydantic.PositiveFloat] = (3 / 4, 4 / 3)
    flip: Fraction = 0.5
    kind: Literal["zoom"] = "zoom"

    def __call__(self, image: Image, key: Key[Array, ""]) -> Float[Array, "height width 3"]:
        """Return the augmentation of `image` that `key` determines, on the scale of 0 to 255."""
        flip_key, crop_key = jax.random.split(key)
        area_sample, ratio_sample, *offset_samples = jax.random.uniform(crop_key, (4,))
        ratio = self.ratios[0] ** (1 - ratio_sample) * self.ratios[1] ** ratio_sample
        area = self.min_area + (1 - self.min_area) * area_sample
        sides = jnp.sqrt(area * jnp.array([1 / ratio, ratio])).clip(max=1)
        translation = -jnp.array(offset_samples) * (1 - sides) * jnp.array(image.shape[:2]) / sides
        pixels = _flip_randomly(image, flip_key, self.flip).astype(jnp.float32)
        return jax.image.scale_and_translate(
            pixels, image.shape, (0, 1), 1 / sides, translation, "lanczos3"
        )


type Augmentation = Shift | Zoom


def _flip_randomly(image: Image, key: Key[Array, ""], probability: float) -> Image:
    return jnp.where(jax.random.bernoulli(key, probability), image[:, ::-1], image)
