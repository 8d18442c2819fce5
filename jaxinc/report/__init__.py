"""Tables, figures and HTML pages from plain data, such as `results.json`. It needs no JAX."""
