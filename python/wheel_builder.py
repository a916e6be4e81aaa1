"""Builds the lockstep wheel, with the serialize binary inside.

It needs Python 3.11 and, unless it is given a binary, Go. It is also the build
backend, so `pip install ./python` works in a checkout.
"""

import argparse
import base64
import hashlib
import os
import re
import stat
import subprocess
import sysconfig
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PYPROJECT = tomllib.loads((HERE / "pyproject.toml").read_text(encoding="utf-8"))
PROJECT: Mapping[str, Any] = PYPROJECT["project"]


def build(out: Path, binary: Path | None = None, platform: str | None = None, version: str | None = None) -> Path:
    """Writes the wheel into the directory `out`. Equal inputs give equal bytes."""
    platform = platform or re.sub(r"[-.]", "_", sysconfig.get_platform())
    version = (version or PROJECT["version"]).removeprefix("v")
    if not re.fullmatch(r"\w+(\.\w+)*", platform):
        raise ValueError(f"{platform!r} is not a platform tag, such as manylinux_2_17_x86_64")
    if not re.fullmatch(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9]+(\.[a-z0-9]+)*)?", version):
        raise ValueError(f"{version!r} is not a Python package's version, such as 1.2.0 or 1.2.0rc1")

    sources = sorted(p for p in (HERE / "lockstep").rglob("*") if p.suffix in (".py", ".typed"))
    files = {p.relative_to(HERE).as_posix(): p.read_bytes() for p in sources}
    program = "lockstep/bin/serialize" + (".exe" if platform.startswith("win") else "")
    files[program] = binary.read_bytes() if binary else _compile(version)
    info = f"lockstep-{version}.dist-info"
    files |= {f"{info}/{name}": text.encode() for name, text in _metadata(version, platform).items()}
    files |= {f"{info}/licenses/{p.name}": p.read_bytes() for p in sorted(HERE.parent.glob("LICENSE*"))}
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = _lines([*record, f"{info}/RECORD,,"]).encode()

    wheel = out / f"lockstep-{version}-py3-none-{platform}.whl"
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        partial = Path(scratch, wheel.name)
        with zipfile.ZipFile(partial, "w") as archive:
            for name, data in files.items():
                entry = zipfile.ZipInfo(name)
                entry.create_system = 3  # Unix, or installers ignore the mode
                entry.external_attr = (stat.S_IFREG | (0o755 if name == program else 0o644)) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        os.replace(partial, wheel)
    return wheel


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """The hook that pip calls."""
    return build(Path(wheel_directory)).name


def _compile(version: str) -> bytes:
    flags = f"-s -w -X github.com/lockstep-sched/lockstep/internal/command.release=v{version}"
    with tempfile.TemporaryDirectory() as scratch:
        binary = Path(scratch, "serialize")
        command = ["go", "build", "-trimpath", "-ldflags", flags, "-o", str(binary), "./cmd/serialize"]
        subprocess.run(command, cwd=HERE.parent, check=True)
        return binary.read_bytes()


def _metadata(version: str, platform: str) -> dict[str, str]:
    core = [
        "Metadata-Version: 2.1",
        f"Name: {PROJECT['name']}",
        f"Version: {version}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Classifier: {c}" for c in PROJECT["classifiers"]),
    ]
    wheel = ["Wheel-Version: 1.0", "Generator: lockstep", "Root-Is-Purelib: false"]
    wheel += [f"Tag: py3-none-{tag}" for tag in platform.split(".")]
    entry_points = []
    for group, entries in {"console_scripts": PROJECT["scripts"], **PROJECT["entry-points"]}.items():
        entry_points += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), ""]
    return {"METADATA": _lines(core), "WHEEL": _lines(wheel), "entry_points.txt": _lines(entry_points)}


def _lines(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=HERE.parent / "dist", help="the wheel's directory (default: dist)")
    parser.add_argument("--binary", type=Path, help="a serialize that is already built")
    parser.add_argument("--platform", help="the binary's platform tag (default: this machine's)")
    parser.add_argument("--version", help="the wheel's version (default: that in pyproject.toml)")
    args = parser.parse_args()
    if args.platform and not args.binary:
        parser.error("--platform needs a --binary built for that platform")
    try:
        print(build(args.out, args.binary, args.platform, args.version))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
