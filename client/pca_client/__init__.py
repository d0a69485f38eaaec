"""A Python client for pca-service."""
