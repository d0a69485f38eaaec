"""Fitting and scoring files under the data root, in the background, here or on a Dask cluster."""
