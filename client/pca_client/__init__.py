"""A Python client for pca-service. `pca_client.sklearn` has an estimator for scikit-learn's pipelines."""

from pca_client import errors
from pca_client.client import Client
from pca_client.errors import PcaError, PcaWarning
from pca_client.jobs import Job
from pca_client.model import Model

__all__ = ["Client", "Job", "Model", "PcaError", "PcaWarning", "errors"]
