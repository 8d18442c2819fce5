import operator

import jax

from jaxinc.utils.functional import bind


def test_bound_arguments_come_first():
    assert bind(operator.sub, 5)(3) == 2


def test_equal_bindings_share_one_trace():
    traced_factors = []

    def scale(factor, x):
        traced_factors.append(factor)
        return factor * x

    apply = jax.jit(lambda function, x: function(x), static_argnums=0)
    assert [apply(bind(scale, factor), 1) for factor in (2, 2, 3)] == [2, 2, 3]
    assert traced_factors == [2, 3]
