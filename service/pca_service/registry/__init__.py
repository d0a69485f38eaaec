"""Where models and aliases are kept."""
