"""The arguments that configure a new model, and that an existing model must match."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from jaxinc.core.method import Method
from jaxinc.nn.backbones.catalog import CUSTOM_BACKBONE_NAME
from jaxinc.nn.backbones.loading import CustomBackbone
from jaxinc.utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """The model settings of a `Classifier`. Omitted settings come from the model or the defaults.

    Attributes:
        method: A name in `RECIPES`, a `Method`, or None.
        overrides: The method's options, by name or dotted path.
        custom_backbone: The module and weights, if the backbone is not a registered one.
        weights_dir: The directory of the backbone's weights, or None.
    """

    method: str | Method | None
    overrides: Mapping[str, Any]
    custom_backbone: CustomBackbone | None
    weights_dir: str | os.PathLike[str] | None

    @classmethod
    def from_arguments(
        cls,
        method: str | Method | None,
        backbone: str | CustomBackbone | None,
        weights_dir: str | os.PathLike[str] | None,
        options: Mapping[str, Any] | None,
        **keywords: Any,
    ) -> "ModelOptions":
        """Combine the arguments of `Classifier`. A keyword whose value is None is omitted.

        Raises:
            InputError: If `options` is not a mapping, or conflicts with another argument.
        """
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise InputError(f"options must be a dict with string keys; got {options!r:.80}.")
        custom_backbone = backbone if isinstance(backbone, CustomBackbone) else None
        keywords["backbone"] = CUSTOM_BACKBONE_NAME if custom_backbone else backbone
        overrides = {name: value for name, value in keywords.items() if value is not None}
        for name, value in options.items():
            if overrides.setdefault(name, value) != value:
                raise InputError(
                    f"{name} is {overrides[name]!r} as an argument, but {value!r} in options. Pass "
                    "only one."
                )
        return cls(method, overrides, custom_backbone, weights_dir)

    @property
    def specifies_method(self) -> bool:
        """Whether `method` or one of its options was passed."""
        return self.method is not None or bool(self.overrides)

    @property
    def backbone_arguments(self) -> dict[str, Any]:
        """The keyword arguments with which `init` and `restore` load the backbone."""
        return {"weights_dir": self.weights_dir, "backbone": self.custom_backbone}
