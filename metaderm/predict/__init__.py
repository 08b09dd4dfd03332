"""New images in, labels out."""

from metaderm.predict.classifier import Classifier
from metaderm.predict.prediction import DISCLAIMER, Neighbour, Prediction

__all__ = ["DISCLAIMER", "Classifier", "Neighbour", "Prediction"]
