"""iCaRL, LwF or SLDA in Avalanche. `scripts.benchmarks.versus_avalanche` runs this module.

It follows Avalanche's examples: eager float32, with torchvision's transforms.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import timm
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.models.resnet32 import resnet32
from avalanche.training.plugins import EvaluationPlugin, SupervisedPlugin
from avalanche.training.supervised import ICaRL, LwF, StreamingLDA
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from scripts.benchmarks import workload
from scripts.benchmarks.processes import write_results

type _Strategy = ICaRL | LwF | StreamingLDA

_MAX_SHIFT, _EVALUATION_BATCH_SIZE = 2, 64


class _ArrayDataset(torch.utils.data.Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.targets = images, labels.tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.fromarray(self.images[index]), self.targets[index]


class _OneCycleSchedule(SupervisedPlugin):
    """Applies jaxinc's learning rate schedule, and restarts it and the momentum for each task."""

    def __init__(self, peak_rate: float) -> None:
        super().__init__()
        self.peak_rate = peak_rate

    def before_training_exp(self, strategy: _Strategy, **_: object) -> None:
        self.step = 0
        strategy.optimizer.state.clear()

    def before_training_iteration(self, strategy: _Strategy, **_: object) -> None:
        step_count = strategy.train_epochs * len(strategy.dataloader)
        for group in strategy.optimizer.param_groups:
            group["lr"] = workload.compute_one_cycle_rate(self.step, step_count, self.peak_rate)
        self.step += 1


class _PooledResNet18(nn.Module):
    """Returns the pooled last stage, as in SLDA's paper and in Avalanche's example."""

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        self.model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        return self.model(nn.functional.interpolate(x, self.image_size, mode="bilinear"))


def _compute_within_task_loss(logits: Tensor, labels: Tensor, task_size: int) -> Tensor:
    """Return LwF's loss. A softmax over all classes would suppress the old classes' logits."""
    is_other_task = torch.arange(logits.shape[1]) // task_size != labels[:, None] // task_size
    return nn.functional.cross_entropy(logits.masked_fill(is_other_task, -torch.inf), labels)


def _create_strategy(flags: argparse.Namespace, class_count: int, augmentations: list) -> _Strategy:
    options = {
        "train_mb_size": flags.batch_size,
        "eval_mb_size": _EVALUATION_BATCH_SIZE,
        "evaluator": EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    }
    if flags.method == "slda":
        model, loss = _PooledResNet18(flags.image_size), nn.CrossEntropyLoss()
        return StreamingLDA(
            slda_model=model, criterion=loss, input_size=512, num_classes=class_count, **options
        )
    model = resnet32(num_classes=class_count)
    optimizer = torch.optim.SGD(model.parameters(), 0, flags.momentum)
    options |= {"optimizer": optimizer, "train_epochs": flags.epochs}
    if flags.method == "lwf":
        task_size = class_count // flags.increments
        loss = functools.partial(_compute_within_task_loss, task_size=task_size)
        plugins = [_OneCycleSchedule(flags.learning_rate)]
        return LwF(model=model, criterion=loss, alpha=1, temperature=2, plugins=plugins, **options)
    classifier, model.fc = model.fc, nn.Identity()
    return ICaRL(
        feature_extractor=model,
        classifier=classifier,
        memory_size=flags.memory,
        buffer_transform=transforms.Compose(augmentations),
        fixed_memory=True,
        # Avalanche's loss is the mean over the classes, and jaxinc's is the sum.
        plugins=[_OneCycleSchedule(flags.learning_rate * class_count)],
        **options,
    )


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arrays", type=Path, required=True, help="an .npz of images and labels")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--method", choices=("icarl", "lwf", "slda"), required=True)
    for name in ("increments", "epochs", "memory", "image_size", "seed"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--batch_size", type=int, default=_EVALUATION_BATCH_SIZE)
    parser.add_argument("--learning_rate", type=float)
    parser.add_argument("--momentum", type=float)
    return parser.parse_args()


def main() -> None:
    """Learn the classes in label order, evaluate after each task, and write results.json."""
    flags = _parse_flags()
    torch.manual_seed(flags.seed)
    arrays = np.load(flags.arrays)
    train, test = (
        _ArrayDataset(arrays[f"{split}_images"], arrays[f"{split}_labels"])
        for split in ("train", "test")
    )
    class_count = max(train.targets) + 1
    preprocessing = [
        transforms.ToTensor(),
        transforms.Normalize(workload.IMAGENET_MEAN, workload.IMAGENET_STD),
    ]
    augmentations = [
        transforms.RandomCrop(workload.IMAGE_SIZE, _MAX_SHIFT),
        transforms.RandomHorizontalFlip(),
    ]
    train_transforms = preprocessing if flags.method == "slda" else augmentations + preprocessing
    benchmark = nc_benchmark(
        train,
        test,
        flags.increments,
        task_labels=False,
        fixed_class_order=list(range(class_count)),
        train_transform=transforms.Compose(train_transforms),
        eval_transform=transforms.Compose(preprocessing),
    )
    strategy, accuracies = _create_strategy(flags, class_count, augmentations), []
    for task_count, task in enumerate(benchmark.train_stream, 1):
        strategy.train(task)
        metrics = strategy.eval(benchmark.test_stream[:task_count])
        accuracy = next(value for name, value in metrics.items() if "Stream/eval_phase" in name)
        accuracies.append(100 * accuracy)
        print(f"Task {task_count}: {accuracies[-1]:.1f}", flush=True)

    summary = {"final_accuracy": accuracies[-1], "average_accuracy": float(np.mean(accuracies))}
    write_results(flags.workdir, {"readouts": {flags.method: summary}})


if __name__ == "__main__":
    main()
