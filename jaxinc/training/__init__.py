"""The training loop, with its phases, optimizers, losses and snapshots."""
