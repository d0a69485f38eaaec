"""A network on which the first requests go wrong."""

import httpx

LOST_REPLY = object()
"""The service acts on the request, and its answer never arrives."""


class Unreliable(httpx.HTTPTransport):
    """Each mishap is `LOST_REPLY`, an error to raise, or a response to give in the service's place."""

    def __init__(self, *mishaps):
        super().__init__(verify=False)  # plain HTTP, so spare the time of reading certificates
        self._mishaps = iter(mishaps)

    def handle_request(self, request):
        mishap = next(self._mishaps, None)
        if mishap is None:
            return super().handle_request(request)
        if mishap is LOST_REPLY:
            super().handle_request(request).read()
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        request.read()
        if isinstance(mishap, Exception):
            raise mishap
        return mishap
