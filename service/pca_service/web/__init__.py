"""HTTP: everything between the socket and an operation."""
