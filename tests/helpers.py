"""Small methods and states that tests of several packages share."""

import dataclasses
import os

import jax

import jaxinc
from jaxinc.utils import hashing


def create_tiny_method(recipe=None, width=64, **options):
    recipe = recipe or jaxinc.Recipe(1, 16, 0.05, min_steps=40)
    method = jaxinc.recipes.heads("tiny", 32, recipe=recipe, **options)
    return dataclasses.replace(method, learner=dataclasses.replace(method.learner, width=width))


def hash_state(state):
    return hashing.hash_tree([[(t.class_names, t.arrays) for t in state.tasks], state.shared])


def learn_tasks(method, weights, tasks):
    """Return the state before the first task, and the state after each."""
    states = [jaxinc.init(method, weights_dir=weights)]
    for index, task in enumerate(tasks):
        states.append(jaxinc.learn(method, states[-1], task, jax.random.key(index)))
    return states


def create_environment(**changes):
    return {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", **changes}
