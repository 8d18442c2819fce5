"""`export`: a model as one `jax.export` file, which runs without jaxinc."""

import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxinc.core.method import Method, get_input_spec
from jaxinc.core.predictor import build_predictor
from jaxinc.core.state import State
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage import json_io
from jaxinc.utils.errors import InputError

_PLATFORMS = ("cpu", "cuda")
# Identifies an earlier export, which is the only kind of file that may be overwritten.
_FUNCTION_NAME = "jaxinc_model"
# These name other model formats, whose runtimes cannot open a `jax.export` file.
_OTHER_FORMAT_SUFFIXES = (
    *(".onnx", ".ort", ".tflite", ".lite", ".litert", ".pb", ".savedmodel", ".h5", ".hdf5"),
    *(".keras", ".tfjs", ".pt", ".pth", ".pt2", ".pte", ".ptl", ".torchscript", ".mlmodel"),
    *(".mlpackage", ".coreml", ".engine", ".trt", ".plan", ".xml", ".safetensors", ".gguf"),
    *(".pkl", ".pickle", ".joblib", ".npy", ".npz", ".ckpt"),
)


def export(
    file: str | os.PathLike[str], method: Method, state: State, readout: str | None = None
) -> None:
    """Write the model as a serialized function for CPUs and NVIDIA GPUs.

    The function takes uint8 images of shape [batch, height, width, 3], with any sizes. It returns
    "label", "probabilities", "class_names" as the bytes of a JSON list, and "known" if the readout
    detects unknown classes.

    Args:
        file: The output path. An existing file is replaced only if it is an earlier export.
        method: The method that produced `state`.
        state: A state with at least one class.
        readout: The name of one of the method's readouts, by default the first.

    Raises:
        InputError: If the readout requires the true task, or `file` cannot be written.
    """
    predictor = build_predictor(method, state, readout, execution=ExecutionConfig())
    if not predictor.readout.is_exportable:
        names = ", ".join(other.name for other in method.readouts if other.is_exportable)
        raise InputError(
            f"Readout {predictor.readout.name!r} requires each image's task, so it cannot be "
            f"exported. Choose the readout from {names}."
        )
    path = _resolve_output_path(file)
    shape, uses_lanczos = get_input_spec(method, state)
    class_names = np.frombuffer(json.dumps(state.class_names).encode(), np.uint8)
    params = predictor.params

    def classify(images: UInt8[Array, "batch height width 3"]) -> dict[str, Array]:
        pixels = images.astype(jnp.float32)
        for axis in (2, 1):  # As Pillow does: width, then height, rounding after each.
            pixels = _resize_axis(pixels, axis, shape[axis - 1], uses_lanczos).round().clip(0, 255)
        predictions = predictor.apply(params, pixels.astype(jnp.uint8))
        outputs = {
            "label": predictions["scores"].argmax(axis=1),
            "probabilities": predictions["probabilities"],
            "class_names": jnp.asarray(class_names),
        }
        return outputs | (
            {"known": predictions["novelty"] <= 1} if "novelty" in predictions else {}
        )

    classify.__name__ = _FUNCTION_NAME
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), np.uint8)
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(classify), platforms=_PLATFORMS)(images)
    try:
        json_io.write_bytes(path, exported.serialize())
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}).") from None


def _resize_axis(
    pixels: Float[Array, "batch height width 3"], axis: int, size: int, uses_lanczos: bool
) -> Float[Array, "batch rows columns 3"]:
    shape = (*pixels.shape[:axis], size, *pixels.shape[axis + 1 :])
    return jax.lax.cond(
        jnp.asarray(pixels.shape[axis]) < size,
        lambda: jax.image.resize(pixels, shape, "lanczos3" if uses_lanczos else "bilinear"),
        lambda: jax.image.resize(pixels, shape, "bilinear"),
    )


def _resolve_output_path(file: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(file))  # noqa: PTH111
    if os.fspath(file).endswith(os.sep):
        raise InputError(f"{file} names a directory. Add a file name.")
    if path.suffix.lower() in _OTHER_FORMAT_SUFFIXES:
        raise InputError(
            f"export writes only the jax.export format, not {path.suffix}. Name a file such as "
            f"{path.with_suffix('.jax').name}."
        )
    if not path.parent.is_dir():
        raise InputError(f"There is no directory {path.parent}. Create it, or name another file.")
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise InputError(f"{path} exists, and is not an exported model. Name a new file.")
    return path


def _is_replaceable(file: Path) -> bool:
    try:
        content = bytearray(file.read_bytes())
        return not content or jax.export.deserialize(content).fun_name == _FUNCTION_NAME
    except Exception:  # FlatBuffers validates nothing, so another format raises arbitrary errors.
        return False
