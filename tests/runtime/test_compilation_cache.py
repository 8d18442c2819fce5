import os
import subprocess
import sys

from jaxinc.runtime.compilation_cache import MAX_BYTES
from tests.helpers import create_environment


def test_truncated_entry_is_replaced(tmp_path):
    program = (
        "import jax, jaxinc.runtime.compilation_cache as cache; cache.enable_compilation_cache();"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0);"
        "print(jax.jit(lambda x: x + 1)(1), jax.config.jax_compilation_cache_max_size)"
    )
    command = [sys.executable, "-c", program]
    environment = create_environment(JAXINC_CACHE=str(tmp_path))

    def run_program():
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (process.returncode, process.stdout) == (0, f"2 {MAX_BYTES}\n"), process.stderr
        assert "cache" not in process.stderr

    run_program()
    (entry,) = tmp_path.glob("compiled/*-cache")
    os.truncate(entry, 100)
    run_program()
    assert entry.stat().st_size > 100
