"""One suite a file, each with a `run(report)` that adds its rows."""
