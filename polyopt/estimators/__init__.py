"""scikit-learn estimators."""

from polyopt.estimators.means import ConstrainedKMeans
from polyopt.estimators.medoids import KMedoids

__all__ = ["ConstrainedKMeans", "KMedoids"]
