import pytest

import jaxinc
from jaxinc import recipes
from jaxinc.cli import output
from jaxinc.storage import model_info

NAMES_WITH_BUDGET = ("replay", "icarl", "eeil", "bic")
NAMES_WITH_MEMORY = ("heads", "heads_confidence", "columns", "columns_no_lateral")
OTHER_NAMES = ("frozen", "simplecil", "slda", "ranpac", "finetune", "lwf", "packnet", "joint")


@pytest.mark.parametrize("name", [*NAMES_WITH_BUDGET, *NAMES_WITH_MEMORY, *OTHER_NAMES])
def test_info_reports_method_readouts_and_memory(name, tmp_path, capsys):
    options = {"exemplars_per_class": "all"} if name in NAMES_WITH_MEMORY else {}
    method = recipes.RECIPES[name](**options)
    jaxinc.save(tmp_path, method, jaxinc.State(method, None))
    info = model_info.read_info(tmp_path)
    assert (info.method, info.readouts) == (name, tuple(x.name for x in method.readouts))
    assert info.memory == (2000 if name in NAMES_WITH_BUDGET else 0)
    output.print_info(info)
    assert ("keeps images  no" in capsys.readouterr().out) == (method.memory is None)
