"""driver.py PATH: covers PATH with a FUSE file that accepts every ioctl, as the SGX driver would
those of a sound enclave. Prints a line once it is there, and the number of each ioctl."""

import ctypes
import errno
import os
import struct
import sys

FORGET, GETATTR, OPEN, RELEASE, INIT, INTERRUPT, IOCTL = 2, 3, 14, 18, 26, 36, 39
FILE = 0o100666
# The structures are those of linux/fuse.h.
ANSWERS = {
    INIT: struct.pack("<4I4xI40x", 7, 31, 0, 0, 4096),
    GETATTR: struct.pack("<16x2Q44x2I20x", 1, 4096, FILE, 1),
    OPEN: bytes(16),
    RELEASE: b"",
    IOCTL: bytes(16),
}

fuse = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fuse},rootmode=100000,user_id=0,group_id=0,allow_other".encode()
if ctypes.CDLL(None).mount(b"driver", os.fsencode(sys.argv[1]), b"fuse", 0, options):
    sys.exit("can't mount the stand-in")
while True:
    request = os.read(fuse, 1 << 16)
    operation, unique = struct.unpack_from("<4xIQ", request)
    if operation == INIT:
        print("mounted", flush=True)
    if operation == IOCTL:
        print(struct.unpack_from("<52xB", request)[0], flush=True)
    if operation not in (FORGET, INTERRUPT):
        body = ANSWERS.get(operation, b"")
        error = 0 if operation in ANSWERS else -errno.ENOSYS
        os.write(fuse, struct.pack("<IiQ", 16 + len(body), error, unique) + body)
