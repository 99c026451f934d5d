"""Who is asking. The caller proves it with MUNGE, and so does our answer."""

import asyncio
import os
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import APIKeyHeader
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from slurm_tee.service import munge

_CHALLENGE = {"WWW-Authenticate": munge.SCHEME}
_MAX_CREDENTIAL = 4096
_documented = APIKeyHeader(
    name="Authorization",
    scheme_name=munge.SCHEME,
    description="`MUNGE CREDENTIAL`, whose payload is the digest of this request.",
    auto_error=False,
)


async def _caller(request: Request, _: Annotated[str | None, Depends(_documented)]) -> int:
    if "stee.uid" not in request.scope:
        raise HTTPException(401, "this needs a MUNGE credential, which stee sends", _CHALLENGE)
    return int(request.scope["stee.uid"])


# As a route's parameter: the caller's uid.
Caller = Annotated[int, Depends(_caller)]


async def require_node(uid: Caller) -> None:
    if uid != 0:
        raise HTTPException(403, f"only a node's root may send this, and you are uid {uid}")


def is_administrator(uid: int) -> bool:
    return uid in (0, os.geteuid())


class Authentication:
    """Checks a request's credential where it has one, and adds a receipt to the answer."""

    def __init__(self, app: ASGIApp, signer: munge.Munge) -> None:
        self._app = app
        self._munge = signer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        header = Headers(scope=scope).get("authorization", "") if scope["type"] == "http" else ""
        scheme, _, credential = header.partition(" ")
        if scheme.upper() != munge.SCHEME:
            return await self._app(scope, receive, send)
        try:
            scope["stee.uid"], body = await self._verify(credential, Request(scope, receive))
            start, answer = await self._answer(scope, body)
            digest = munge.receipt_digest(credential, start["status"], answer)
            receipt = await asyncio.to_thread(self._munge.encode, digest)
        except ClientDisconnect:
            return None
        except (munge.Rejected, munge.Unavailable) as error:
            status = 401 if isinstance(error, munge.Rejected) else 503
            refusal = JSONResponse({"detail": str(error)}, status, _CHALLENGE)
            return await refusal(scope, receive, send)
        start["headers"] = [*start["headers"], (munge.RECEIPT_HEADER.encode(), receipt.encode())]
        await send(start)
        await send({"type": "http.response.body", "body": answer})

    async def _verify(self, credential: str, request: Request) -> tuple[int, bytes]:
        if not 0 < len(credential) <= _MAX_CREDENTIAL:
            raise munge.Rejected(f"a MUNGE credential has 1 to {_MAX_CREDENTIAL} characters")
        uid, payload = await asyncio.to_thread(self._munge.decode, credential)
        body = await request.body()
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        if payload != munge.request_digest(request.method, target, body):
            raise munge.Rejected("the MUNGE credential was made for another request")
        return uid, body

    async def _answer(self, scope: Scope, body: bytes) -> tuple[Message, bytes]:
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        outgoing: list[Message] = []

        async def keep(message: Message) -> None:
            outgoing.append(message)

        incoming.put_nowait({"type": "http.request", "body": body})
        await self._app(scope, incoming.get, keep)
        return outgoing[0], b"".join(message.get("body", b"") for message in outgoing[1:])
