"""Running the `jaxinc` command in a new process."""

import subprocess
import sys
from pathlib import Path

from tests.helpers import create_environment

REPOSITORY_ROOT = Path(__file__).parents[2]
TINY_MODEL_FLAGS = "--backbone=tiny --image_size=32"


def run_python(*arguments):
    environment = create_environment(PYTHONPATH=str(REPOSITORY_ROOT))
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
