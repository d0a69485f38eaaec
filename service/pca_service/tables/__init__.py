"""From the bytes of a request to a matrix of features, and from per-row results back to bytes."""
