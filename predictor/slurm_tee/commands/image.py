"""Build the guest image.

The image is a kernel from a Debian package, which is unpacked and never installed, and an
initramfs with the guest agent. The same inputs always give the same bytes.
"""

import argparse
from pathlib import Path

from slurm_tee import paths


def _configure_sealed(sealed: argparse.ArgumentParser) -> None:
    sealed.add_argument("--kernel", type=Path, metavar="DEB", help="as for build; 6.12 or later")
    firmware = sealed.add_mutually_exclusive_group(required=True)
    firmware.add_argument("--firmware", type=Path, metavar="FILE", help="OVMF's AmdSev build")
    firmware.add_argument("--emulated", action="store_true", help="no firmware: for emulation only")
    for flag, default, text in [
        ("--source", Path(paths.DATA_DIR, "source"), "slurm-tee's sources"),
        ("--output", Path(paths.LIB_DIR, "sealed"), "where the image goes"),
    ]:
        sealed.add_argument(
            flag, type=Path, default=default, metavar="FOLDER", help=f"{text} (default: {default})"
        )


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    build = actions.add_parser("build", help="build the image, and replace the present one")
    build.add_argument(
        "--kernel",
        type=Path,
        metavar="DEB",
        help="a linux-image package, 6.6 or later (default: download the cloud kernel with apt)",
    )
    build.add_argument(
        "--init",
        type=Path,
        default=Path(paths.LIBEXEC_DIR, "agent"),
        metavar="PROGRAM",
        help="the guest's first program, statically linked (default: %(default)s)",
    )
    build.add_argument(
        "--module",
        action="append",
        default=[],
        metavar="NAME",
        help="one more kernel module to load, with those that it needs; may be repeated",
    )
    build.add_argument(
        "--output",
        type=Path,
        default=Path(paths.LIB_DIR, "guest"),
        metavar="FOLDER",
        help="where the image goes (default: %(default)s)",
    )
    _configure_sealed(actions.add_parser("sealed", help="build the system image of sealed jobs"))
    download = actions.add_parser("download", help="only fetch the default kernel package")
    download.add_argument("folder", type=Path, metavar="FOLDER")


def run(args: argparse.Namespace) -> int:
    from slurm_tee.image import build, kernel, sealed

    if args.action == "download":
        print(kernel.download(args.folder))
    elif args.action == "sealed":
        digest = sealed.build_system(args.kernel, args.firmware, args.source, args.output)
        print(f"{args.output}: {digest}")
    else:
        release = build.build(args.kernel, args.init, args.module, args.output)
        print(f"{args.output}: Linux {release}")
    return 0
