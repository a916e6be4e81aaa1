"""A pytest plugin that installs the wheel outside the checkout, so that tests use it as users do."""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    dist = tmp_path_factory.mktemp("dist")
    build = [sys.executable, ROOT / "python" / "wheel_builder.py", "--binary", os.environ["SERIALIZE"], "--out", dist]
    subprocess.run(build, check=True, timeout=120)
    return next(dist.iterdir())


@pytest.fixture(scope="session")
def lockstep(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ModuleType]:
    """The installed package, which child processes can import too."""
    site = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target", site, wheel]
    subprocess.run(install, check=True, timeout=120)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        yield importlib.import_module("lockstep")


@pytest.fixture(scope="session")
def readme() -> Callable[[str], str]:
    """Returns the one Python block of the README's "From Python" section that holds a text."""
    section = re.search(r"^#+ From Python\n(.*?)(?=^##+ |\Z)", (ROOT / "README.md").read_text(), re.M | re.S)
    assert section, "the README has no such section"
    blocks = re.findall(r"^```python\n(.*?)^```", section[1], re.M | re.S)

    def block(text: str) -> str:
        (found,) = (b for b in blocks if text in b)
        return found

    return block
