"""The `jaxinc` command and the experiments' command line."""
