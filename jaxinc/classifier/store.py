"""Loading a model directory, and updating it safely while other processes do the same."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxinc.checkpoint import manifest, saving
from jaxinc.classifier.options import ModelOptions
from jaxinc.core.method import Method, init
from jaxinc.core.state import State
from jaxinc.storage import model_info, paths
from jaxinc.utils.errors import CheckpointError


class Model(NamedTuple):
    """A method and its state."""

    method: Method
    state: State

    def create_empty_copy(self) -> "Model":
        """Return a model with the same method and pretrained weights, and no classes."""
        backbone = self.state.backbone and dataclasses.replace(self.state.backbone, adapter={})
        return Model(self.method, State(self.method, backbone))


class ModelStore:
    """A model directory, with a cached model that is reloaded when the manifest changes.

    Args:
        directory: The model directory, which need not exist yet.
        options: The settings for a new model, which an existing model must match.
    """

    def __init__(self, directory: Path, options: ModelOptions) -> None:
        self.directory, self.options = directory, options
        self._cache: tuple[bytes | None, Model] | None = None  # the manifest and its model

    def load_model(self, create_model: Callable[[], Model] | None = None) -> Model:
        """Return the model that is on disk now or, if there is none, `create_model()`.

        Raises:
            CheckpointError: If the model is damaged, or missing and `create_model` is None.
            InputError: If the model does not match `self.options`.
        """
        if create_model is None:
            model_info.require_model(self.directory)
        version = self._read_manifest_bytes()
        if self._cache is None or self._cache[0] != version:
            model = create_model() if version is None and create_model else self._restore_model()
            self._cache = version, model
        return self._cache[1]

    def create_empty_model(self) -> Model:
        """Return a model without classes, as `self.options` specify. Nothing is written."""
        from jaxinc.classifier import method_options

        method = method_options.create_method(self.options)
        return Model(method, init(method, **self.options.backbone_arguments))

    def update_model[Result](
        self,
        update: Callable[[Model], tuple[State, Result]],
        create_model: Callable[[], Model] | None = None,
    ) -> Result:
        """Apply `update` to the model, and save the new state atomically.

        `update` runs before the lock is acquired, so a failure does not even create the directory.
        If another writer has saved in the meantime, it runs again under the lock.

        Args:
            update: Returns the new state and a result. If that is the old state, nothing is saved.
            create_model: Returns the initial model, if the directory has none.

        Returns:
            The result of the last call to `update`.
        """
        self._require_writable()
        if self._read_manifest_bytes() is None:
            self._cache = None  # A failed call may have cached the result of its `create_model`.
        model = self.load_model(create_model)
        state, result = update(model)
        if state is model.state:
            return result
        with saving.lock_for_writing(self.directory):
            if (current := self.load_model(create_model)) is not model:
                state, result = update(current)
            keeps_history = self._should_keep_history(current, state)
            saving.write_state(
                self.directory,
                current.method,
                state,
                replace=not keeps_history,
                keeps_history=keeps_history,
            )
            self._cache = self._read_manifest_bytes(), current._replace(state=state)
        return result

    def delete_orphaned_parts(self) -> None:
        """Delete the arrays that the manifest does not list, which a crash can leave."""
        self._require_writable()
        with saving.lock_for_writing(self.directory):  # Releasing the lock deletes them.
            pass

    def _read_manifest_bytes(self) -> bytes | None:
        file = model_info.get_checkpoint_directory(self.directory) / paths.MANIFEST_FILE
        return file.read_bytes() if model_info.contains_model(self.directory) else None

    def _restore_model(self) -> Model:
        checkpoint_directory = model_info.get_checkpoint_directory(self.directory)
        stored_method = manifest.read_manifest(checkpoint_directory).method
        if self.options.specifies_method:
            from jaxinc.classifier import method_options

            method_options.require_match(self.options, self.directory, stored_method)
        return Model(*saving.restore(checkpoint_directory, **self.options.backbone_arguments))

    def _should_keep_history(self, old: Model, new: State) -> bool:
        """Return True if `jaxinc.save` wrote earlier states, and no class is being forgotten."""
        has_history = bool(old.state.tasks) and manifest.read_manifest(self.directory).keeps_history
        extends_lineage = new.lineage[: len(old.state.lineage)] == old.state.lineage
        return has_history and extends_lineage and old.method.keeps_history

    def _require_writable(self) -> None:
        model_info.reject_run_directory(self.directory)
        ancestor = next(path for path in (self.directory, *self.directory.parents) if path.exists())
        if ancestor != self.directory and not ancestor.is_dir():
            raise CheckpointError(f"Cannot create {self.directory}: {ancestor} is a file.")
        if not os.access(ancestor, os.W_OK):
            raise CheckpointError(f"Cannot write to {ancestor}. Check its permissions.")
