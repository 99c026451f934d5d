"""MUNGE credentials that each vouch for one message, through libmunge."""

import ctypes
import functools
import hashlib

from slurm_tee.errors import UserError

SCHEME = "MUNGE"
RECEIPT_HEADER = "stee-receipt"

_OPT_SOCKET = 8
_FIRST_CREDENTIAL_ERROR = 8
_BAD_ARGUMENT = 2


class Unavailable(UserError):
    """MUNGE is not installed, or its daemon does not answer."""


class Rejected(UserError):
    """The credential is malformed, forged, expired or used before."""


def request_digest(method: str, target: bytes, body: bytes) -> bytes:
    return _digest(b"request", method.encode(), target, body)


def receipt_digest(credential: str, status: int, body: bytes) -> bytes:
    return _digest(b"receipt", credential.encode(), b"%d" % status, body)


def _digest(*fields: bytes) -> bytes:
    # The payload keeps an overheard credential from serving for another message, ours or Slurm's.
    return b"stee1" + hashlib.sha256(b"\n".join(fields)).digest()


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise Unavailable("MUNGE is not installed, so nobody's identity can be proved") from None
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_ctx_strerror.restype = ctypes.c_char_p
    return library


class Munge:
    def __init__(self, socket: str = "") -> None:
        self._socket = socket.encode()

    def encode(self, payload: bytes) -> str:
        credential = ctypes.c_char_p()
        try:
            self._call("munge_encode", (ctypes.byref(credential),), (payload, len(payload)))
            return (credential.value or b"").decode()
        finally:
            _library().free(credential)

    def decode(self, credential: str) -> tuple[int, bytes]:
        """Who made the credential, as a uid, and its payload."""
        payload, size, uid = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
        results = (ctypes.byref(payload), ctypes.byref(size), ctypes.byref(uid), None)
        try:
            self._call("munge_decode", (credential.encode(),), results)
            return uid.value, ctypes.string_at(payload, size.value)
        finally:
            _library().free(payload)

    def _call(self, function: str, before: tuple[object, ...], after: tuple[object, ...]) -> None:
        library = _library()
        context = ctypes.c_void_p(library.munge_ctx_create())
        try:
            if self._socket:
                library.munge_ctx_set(context, _OPT_SOCKET, self._socket)
            if status := library[function](*before, context, *after):
                rejected = status >= _FIRST_CREDENTIAL_ERROR or status == _BAD_ARGUMENT
                cause = library.munge_ctx_strerror(context).decode(errors="replace")
                raise (Rejected if rejected else Unavailable)(f"MUNGE: {cause}")
        finally:
            library.munge_ctx_destroy(context)
