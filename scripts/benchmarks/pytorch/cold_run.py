"""CIFAR-100 in 20 tasks in tuned PyTorch, with a head per task on ResNet-34's feature maps.

`python -m scripts.benchmark cold` runs this module.
"""

import argparse
import tarfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from jaxinc.runtime.allocator import keep_freed_memory
from scripts.benchmarks import workload
from scripts.benchmarks.processes import write_results
from scripts.benchmarks.pytorch import execution, jobs, training
from scripts.benchmarks.pytorch.backbones import ResNet34
from scripts.benchmarks.pytorch.execution import DEVICE, HAS_GPU
from scripts.benchmarks.pytorch.models import Head, Heads
from scripts.benchmarks.variants import Variant, parse_variant

_EPOCH_COUNT, _PEAK_LEARNING_RATE = 4, 0.02
_CLASS_COUNT, _CLASS_ORDER_SEED = 100, 1993


def _read_splits(archive_path: Path) -> dict[str, np.ndarray]:
    """Return the bytes of the "train" and "test" records."""
    with tarfile.open(archive_path) as archive:
        return {
            Path(member.name).stem: np.frombuffer(archive.extractfile(member).read(), np.uint8)
            for member in archive
            if Path(member.name).name in ("train.bin", "test.bin")
        }


def _sort_by_class_order(split: np.ndarray, per_class: int | None) -> tuple[Tensor, Tensor]:
    """Return the images grouped by class, and each image's index in the class order."""
    records, size = split.reshape(-1, workload.CIFAR_RECORD_BYTES), workload.IMAGE_SIZE
    class_order = np.random.RandomState(_CLASS_ORDER_SEED).permutation(_CLASS_COUNT)
    class_rows = [np.flatnonzero(records[:, 1] == label)[:per_class] for label in class_order]
    images = records[np.concatenate(class_rows), 2:].reshape(-1, 3, size, size)
    images = images.transpose(0, 2, 3, 1).copy()
    labels = np.repeat(np.arange(_CLASS_COUNT), [len(rows) for rows in class_rows])
    return torch.from_numpy(images), torch.tensor(labels, device=DEVICE)


def _train_head(maps: Tensor, labels: Tensor, variant: Variant) -> Head:
    head, maps = Head(), maps.to(execution.get_dtype(variant))
    trainer = training.Trainer(head, head, variant)
    step_count = _EPOCH_COUNT * training.count_head_steps(len(maps))
    batches = (
        batch for _ in range(_EPOCH_COUNT) for batch in training.generate_head_batches(maps, labels)
    )
    for step, batch in enumerate(batches):
        learning_rate = workload.compute_one_cycle_rate(step, step_count, _PEAK_LEARNING_RATE)
        trainer.optimizer.param_groups[0]["lr"] = learning_rate
        trainer.train_step(*batch)
    head.zero_grad()
    return head


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="cifar-100-binary.tar.gz")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--weights_dir", type=Path)
    parser.add_argument("--train_per_class", type=int)
    parser.add_argument("--test_per_class", type=int)
    parser.add_argument("--variant", type=parse_variant, default="bf16", help="for the backbone")
    return parser.parse_args()


def main() -> None:
    """Train all heads, evaluate once, and write results.json."""
    flags = _parse_flags()
    keep_freed_memory()
    # A head is one large convolution, so compiling it would take more time than it saves.
    head_variant = flags.variant._replace(compiled=False, graphed=False)
    execution.configure_process(flags.variant)
    backbone = ResNet34(flags.weights_dir and flags.weights_dir / workload.WEIGHTS_FILE)
    extract_maps = execution.build_inference_function(
        backbone, flags.variant, jobs.get_batch_size("resnet34")
    )

    splits, heads = _read_splits(flags.data_dir), []
    images, labels = _sort_by_class_order(splits["train"], flags.train_per_class)
    for task_index in range(workload.HEAD_COUNT):
        is_in_task = labels // workload.CLASSES_PER_TASK == task_index
        maps = extract_maps(images[is_in_task.cpu()], keep_on_device=True)
        heads.append(
            _train_head(maps, labels[is_in_task] % workload.CLASSES_PER_TASK, head_variant)
        )

    images, labels = _sort_by_class_order(splits["test"], flags.test_per_class)
    compute_logits = execution.build_inference_function(
        Heads(heads), head_variant, jobs.get_batch_size("head")
    )
    logits = compute_logits(extract_maps(images, keep_on_device=True), keep_on_device=True)
    accuracy = 100 * (logits.argmax(dim=1) == labels).float().mean().item()
    results = {
        "readouts": {"max_logit": {"final_accuracy": accuracy}},
        "memory": {"device_peak_bytes": [jobs.get_peak_device_bytes() if HAS_GPU else None]},
    }
    write_results(flags.workdir, results)
    print(f"max_logit: {accuracy:.2f}%")


if __name__ == "__main__":
    main()
