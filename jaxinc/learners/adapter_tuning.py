"""Training a ViT's adapter with a cosine classifier, as in RanPAC (McDonnell et al., 2023)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.core.learner import TrainingInputs
from jaxinc.core.outputs import normalize_rows
from jaxinc.data.augmentation import Zoom
from jaxinc.nn.backbones.loading import LoadedBackbone
from jaxinc.nn.encoder import Encoder
from jaxinc.nn.layers.adapter import DEFAULT_ADAPTER_SCALE, Adapter, init_adapter
from jaxinc.nn.layers.block_inputs import BlockInputs
from jaxinc.nn.layers.common import BATCH_STATS, create_torch_initializer
from jaxinc.training.losses import compute_cross_entropy
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.errors import InputError
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree


def train_adapter(
    backbone: LoadedBackbone,
    recipe: Recipe,
    bottleneck_width: int,
    scale: float,
    dropout_rate: float,
    inputs: TrainingInputs,
    key: Key[Array, ""],
) -> Tree:
    """Train a new adapter on `inputs.task`, through a classifier that is then discarded.

    Returns:
        The adapter's parameters, rescaled for use at `DEFAULT_ADAPTER_SCALE`.

    Raises:
        InputError: If the task has only one class.
    """
    task, encoder = inputs.task, backbone.get_encoder(inputs.execution)
    if (class_count := len(task.class_names)) < 2:
        raise InputError(
            f"With an adapter, the first task needs 2 classes or more; got {class_count}."
        )
    adapter_key, classifier_key, fit_key = jax.random.split(key, 3)
    width, depth = encoder.module.width, encoder.module.depth
    params = {
        "adapter": init_adapter(adapter_key, width, depth, bottleneck_width),
        "classifier": create_torch_initializer(1.0)(classifier_key, (width, class_count)),
        "logit_scale": jnp.ones(()),
    }
    phase = TrainingPhase(bind(_compute_loss, encoder, scale, dropout_rate), recipe)
    frozen, examples = backbone.get_device_variables(inputs.execution), (task.images, task.labels)
    trained = inputs.run_phase(phase, {"params": params}, frozen, examples, fit_key)
    factor = np.float32(scale / DEFAULT_ADAPTER_SCALE)
    return {
        name: {**block, "up": factor * block["up"], "up_bias": factor * block["up_bias"]}
        for name, block in trained["params"]["adapter"].items()
    }


def _compute_loss(
    encoder: Encoder,
    scale: float,
    dropout_rate: float,
    variables: Tree,
    frozen: Tree,
    batch: Tree,
    keys: Key[Array, " batch"],
    axis_name: str | None,
) -> tuple[Float[Array, ""], Tree]:
    (images, labels), params = batch, variables["params"]
    crop_keys, dropout_keys = jax.vmap(jax.random.split)(keys).T
    x = encoder.preprocess(jax.vmap(Zoom())(images, crop_keys))
    block_inputs = [
        BlockInputs(adapter=Adapter(params["adapter"][f"blocks.{index}"], scale, dropout_rate))
        for index in range(encoder.module.depth)
    ]
    tokens, _ = encoder.module.apply(
        frozen, x, dropout_keys, block_inputs, method="encode_tokens", mutable=[BATCH_STATS]
    )
    cosines = normalize_rows(tokens[:, 0]) @ normalize_rows(params["classifier"].T).T
    return compute_cross_entropy(params["logit_scale"] * cosines, labels), {}
