"""Fits of files under the data root, run in the background, here or on a Dask cluster."""
