"""The built-in readouts, which map a learner's outputs to class scores.

Importing this package registers them.
"""

from jaxinc.readouts.fine_tuned_fc import FineTunedFC
from jaxinc.readouts.gaussian.readout import Gaussian
from jaxinc.readouts.gaussian.refitted import RefittedGaussian
from jaxinc.readouts.gaussian_fc import GaussianFC
from jaxinc.readouts.means import ClassMean, ExemplarMean, MeanMode, TaskMean
from jaxinc.readouts.ranpac import RanPAC
from jaxinc.readouts.rules import BiasCorrected, Confidence, MaxLogit, TaskGiven
from jaxinc.readouts.simplecil import SimpleCIL
from jaxinc.readouts.slda import SLDA

__all__ = [
    "SLDA",
    "BiasCorrected",
    "ClassMean",
    "Confidence",
    "ExemplarMean",
    "FineTunedFC",
    "Gaussian",
    "GaussianFC",
    "MaxLogit",
    "MeanMode",
    "RanPAC",
    "RefittedGaussian",
    "SimpleCIL",
    "TaskGiven",
    "TaskMean",
]
