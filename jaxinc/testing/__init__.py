"""The contract that every method must satisfy, as checks for a plugin's own tests."""

from jaxinc.testing.contract import CHECKS, ReferenceRun, check_method

__all__ = ["CHECKS", "ReferenceRun", "check_method"]
