"""What we are measured against. Each peer runs in an environment of its own, from `requirements/`."""
