"""Neural networks in NumPy and CuPy, with every backward pass derived by hand, shown, and checked."""

from minicaps.backend import Array, DeviceError, array_module, to_device, to_host
from minicaps.capsules.capsnet import CapsNet
from minicaps.capsules.decoder import Mask, capsule_decoder
from minicaps.capsules.dl4j import DL4JCapsNet
from minicaps.capsules.margin import MarginLoss
from minicaps.capsules.primary import PrimaryCapsules
from minicaps.capsules.routing import RoutedCapsules
from minicaps.capsules.squash import Length, Squash
from minicaps.checking.differences import numerical_gradient
from minicaps.checking.gradcheck import assert_gradients, gradcheck, gradcheck_functions
from minicaps.checking.report import Failure, Report
from minicaps.checking.trace import Trace, trace
from minicaps.data import Dataset, RandomShift, load_dataset, split_indices
from minicaps.nn.activations import Identity, LeakyReLU, ReLU, Sigmoid, Softmax
from minicaps.nn.checks import ShapeError
from minicaps.nn.containers import Parallel, Residual, Sequential
from minicaps.nn.convolution import Conv1D, Conv2D
from minicaps.nn.dense import Dense
from minicaps.nn.dropout import Dropout
from minicaps.nn.layer import Grads, Layer
from minicaps.nn.losses import CrossEntropy, Loss, NegativeLogLikelihood, SquaredError
from minicaps.nn.model import Model
from minicaps.nn.normalization import BatchNorm, Standardize
from minicaps.nn.optimizers import SGD, Adam
from minicaps.nn.pooling import AveragePool1D, AveragePool2D, GlobalAveragePool, MaxPool1D, MaxPool2D
from minicaps.nn.schedules import CosineDecay, ExponentialDecay, StepDecay
from minicaps.nn.shapes import Concatenate, Flatten, Reshape
from minicaps.orthogonal.loss import OrthogonalityLoss, mean_cosine
from minicaps.orthogonal.network import OrthogonalCNN
from minicaps.training.loop import DivergedError, fit
from minicaps.training.metrics import classification_metrics, evaluate
from minicaps.training.saving import load, save
from minicaps.two_directional.layer import TwoDirectional

__version__ = "0.1.0"

__all__ = [
    "Adam", "Array", "AveragePool1D", "AveragePool2D", "BatchNorm", "CapsNet", "Concatenate", "Conv1D", "Conv2D",
    "CosineDecay", "CrossEntropy", "DL4JCapsNet", "Dataset", "Dense", "DeviceError", "DivergedError", "Dropout",
    "ExponentialDecay", "Flatten", "GlobalAveragePool", "Grads", "Identity", "Layer", "LeakyReLU", "Length", "Loss",
    "MarginLoss", "Mask", "MaxPool1D", "MaxPool2D", "Model", "NegativeLogLikelihood", "OrthogonalCNN", "OrthogonalityLoss", "mean_cosine", "numerical_gradient", "assert_gradients", "gradcheck", "gradcheck_functions", "Failure", "Report", "Trace", "trace", "Parallel", "PrimaryCapsules",
    "RandomShift", "ReLU", "Reshape", "Residual", "RoutedCapsules", "SGD", "Sequential", "ShapeError", "Sigmoid",
    "Softmax", "SquaredError", "Squash", "Standardize", "StepDecay", "TwoDirectional", "array_module",
    "capsule_decoder", "classification_metrics", "evaluate", "fit", "load", "load_dataset", "save", "split_indices",
    "to_device", "to_host",
]
