"""`Classifier`, the stateful API for a model directory."""
