"""What the speed benchmarks share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.harness import clean_env


@contextmanager
def scratch(**settings: str) -> Iterator[Path]:
    """A fresh folder, and none of the developer's settings. Set TMPDIR to choose the disk."""
    with (
        tempfile.TemporaryDirectory(prefix="signoff-bench-") as folder,
        patch.dict(os.environ, clean_env(**settings), clear=True),
        chdir(folder),
    ):
        yield Path(folder)


def report(work: str, unit: str, **sides: float) -> None:
    """Print two figures, and the first as a multiple of the second."""
    first, second = sides.values()
    figures = "  ".join(f"{name} {value:9.2f} {unit}" for name, value in sides.items())
    print(f"{work:<46} {figures}  {first / second:5.2f}x", flush=True)
