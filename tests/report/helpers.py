"""Synthetic results, and parsers for generated reports."""

import base64
import html.parser
from pathlib import Path
from xml.etree import ElementTree

from jaxinc.evaluation import metrics

SPECIAL_NAMES = ["<script>x()", "$\\frac{a$ & 5%", "=1+1|*b*", '"><img src=x>', "猫\x1b[2J"]


def create_results(first=90.0, old=60.0, new=80.0, sizes=(2, 2), data="a", **settings):
    """Return the results of a two-task run, with only the keys that every version records.

    `first` is the accuracy after task 1. `old` and `new` are those of tasks 1 and 2 after task 2.
    """
    stages = [metrics.Accuracy(first, (first,)), metrics.Accuracy((old + new) / 2, (old, new))]
    task_given = [metrics.Accuracy(99.0, (99.0,)), metrics.Accuracy(99.0, (99.0, 99.0))]
    defaults = {"method": "heads", "backbone": "net", "epochs": 2, "seed": 0, "class_order_seed": 1}
    settings = {**defaults, "task_sizes": list(sizes), **settings}
    return {
        "experiment": "toy",
        "settings": settings,
        "method": {"readouts": [{"kind": "best", "seed": settings["seed"]}]},
        "data": {
            "train_images": 40,
            "test_images": 20,
            "digest": f"{data}{settings['class_order_seed']}",
        },
        "pretraining": {"data": "none"},
        "tasks": [SPECIAL_NAMES[: sizes[0]], SPECIAL_NAMES[sizes[0] : sum(sizes)]],
        "exemplars": 12,
        "stored_bytes": {"total": 2_500_000},
        "times": {"total_seconds": first, "learn_seconds": [1, 2], "evaluate_seconds": [1, 1]},
        "readouts": {
            "best": metrics.summarize_stages(stages),
            "task_given": metrics.summarize_stages(task_given),
        },
    }


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text, self.images = set(), "", []
        self.feed(Path(file).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            assert name not in ("src", "href") or value.startswith(("data:", "#"))
            if name == "src":
                self.images.append(base64.b64decode(value.partition(",")[2]))

    def handle_data(self, data):
        self.text += data


def list_svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]
