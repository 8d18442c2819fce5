"""The command-line arguments that the checks share."""

import argparse

from jaxinc.data import cifar100, fashion_mnist

DATASET_LOADERS = {"cifar100": cifar100.load, "fashion_mnist": fashion_mnist.load}


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that has `--data_dir`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data_dir", help="the data set's path; by default it is downloaded")
    return parser
