"""Hardware: devices, processes, precision and the execution configuration."""
