"""The operations. Each decodes, calls the core and encodes."""

from pca_service.routes import aliases, fits, jobs, models, pictures, rows, spectra, status
from pca_service.web.operation import Route

ROUTES = [
    value
    for module in (fits, rows, spectra, models, pictures, aliases, jobs, status)
    for value in vars(module).values()
    if isinstance(value, Route)
]
