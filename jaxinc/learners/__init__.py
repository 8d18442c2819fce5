"""The built-in learners, and the base classes for new ones. Importing this registers them."""

from jaxinc.learners.bic import BiC
from jaxinc.learners.classifier_network import ClassifierNetwork, Examples, Loss
from jaxinc.learners.columns import Columns
from jaxinc.learners.eeil import EEIL
from jaxinc.learners.end_to_end import EndToEndLearner
from jaxinc.learners.fine_tuning import FineTuning, Joint
from jaxinc.learners.frozen import Frozen
from jaxinc.learners.frozen_backbone import FrozenBackboneLearner
from jaxinc.learners.heads import Heads
from jaxinc.learners.icarl import ICaRL
from jaxinc.learners.lwf import LwF
from jaxinc.learners.packnet import PackNet
from jaxinc.learners.shared_network import SharedNetworkLearner, TaskContext

__all__ = [
    "EEIL",
    "BiC",
    "ClassifierNetwork",
    "Columns",
    "EndToEndLearner",
    "Examples",
    "FineTuning",
    "Frozen",
    "FrozenBackboneLearner",
    "Heads",
    "ICaRL",
    "Joint",
    "Loss",
    "LwF",
    "PackNet",
    "SharedNetworkLearner",
    "TaskContext",
]
