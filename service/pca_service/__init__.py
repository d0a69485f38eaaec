"""The HTTP service around `pca_core`. ARCHITECTURE.md is the map."""
