"""Quick, plain answers to requests that are too large or malformed."""

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from slurm_tee.service.causes import causes

MAX_BODY_BYTES = 16 * 2**20


class BodyLimit:
    """Goes by the declared length, to which the HTTP server holds the sender."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if "transfer-encoding" in headers:
                app = JSONResponse({"detail": "send the body with a Content-Length"}, 411)
            elif (size := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
                detail = f"the body has {size} bytes, and the limit is {MAX_BODY_BYTES}"
                app = JSONResponse({"detail": detail}, 413)
        await app(scope, receive, send)


async def invalid_request(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    return JSONResponse({"detail": causes(error.errors())}, 422)
