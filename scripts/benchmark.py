"""The entry point of `python -m scripts.benchmark`, which compares jaxinc with PyTorch."""

import sys

from scripts.benchmarks.versus_pytorch import main

if __name__ == "__main__":
    sys.exit(main())
