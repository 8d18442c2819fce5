"""The `Learner` and `Readout` interfaces, the state, and the functional API."""
