"""The path operations. Each hands its request to `operations`, the registry or the jobs."""

from fastapi.routing import APIRoute

from pca_service.web.routers import aliases, fits, imports, jobs, models, pictures, rows, spectra, status

ROUTERS = [module.router for module in (fits, imports, rows, spectra, models, pictures, aliases, jobs, status)]
ROUTES = [route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)]
