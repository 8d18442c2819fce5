"""The entry point of `python -m jaxinc`."""

from jaxinc.cli.main import main

if __name__ == "__main__":
    main()
