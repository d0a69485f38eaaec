"""Plots and the HTML report. Matplotlib is slow to load, so import these modules only when needed."""
