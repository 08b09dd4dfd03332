"""New images in, labels out."""

from metaderm.predict.classifier import Classifier
from metaderm.predict.contents import Contents, Example
from metaderm.predict.prediction import DISCLAIMER, Neighbour, Prediction

__all__ = ["DISCLAIMER", "Classifier", "Contents", "Example", "Neighbour", "Prediction"]
