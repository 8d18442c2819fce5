import jax
import pytest


@pytest.fixture
def compiled_names():
    """The name of each function that XLA compiles during the test."""
    names = []

    def record_compilation(event, _seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield names
    jax.monitoring.unregister_event_duration_listener(record_compilation)
