"""What docs/migration.md says, held against the installed DALI."""

import fnmatch
import importlib
import inspect
import re
import typing

import numpy as np
import pytest
from support import REPOSITORY

import raydali
from raydali.errors import PipelineError
from raydali.fn._operator import ARGUMENTS, OPERATORS

operator_table = pytest.importorskip("operator_table", reason="it needs DALI")

PAGE = (REPOSITORY / "docs" / "migration.md").read_text(encoding="utf-8")
HINTS = re.findall(r"`(\S+)`", PAGE.partition("| On | Hints |")[2].partition("\n\n")[0])
SHARED = {name: own for name, own in operator_table.dali_operators() if name in OPERATORS}


def test_the_table_of_operators_is_current():
    assert operator_table.current_page() == PAGE, "Run: python tools/operator_table.py"


def implemented(function):
    """The arguments that the function takes by name, and then does something with."""
    body = inspect.getsource(function).rpartition('"""')[2]
    names = {"device", "name"}  # `operator` sees to these
    for name, parameter in inspect.signature(function).parameters.items():
        if typing.get_args(parameter.annotation) and parameter.kind is parameter.VAR_KEYWORD:
            names |= typing.get_args(parameter.annotation)[0].__annotations__.keys()
        elif re.search(rf"\b{name}\b|locals\(\)", body):
            names.add(name)
    return names


@pytest.mark.parametrize("name", SHARED)
def test_each_of_dalis_arguments_is_implemented_a_listed_hint_deprecated_or_refused(
    dali, name, recwarn
):
    schema = dali.backend.TryGetSchema(getattr(SHARED[name], "_schema_name", ""))
    parameters = inspect.signature(SHARED[name]).parameters.values()
    arguments = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    arguments |= set(schema.GetArgumentNames() if schema else ())
    assert "device" in arguments
    assert arguments - ARGUMENTS[name] == set()

    def is_hint(argument):
        draws = argument == "seed" and schema.HasRandomSeedArg()
        return not draws and any(fnmatch.fnmatchcase(argument, pattern) for pattern in HINTS)

    for argument in arguments - implemented(OPERATORS[name]):
        if not is_hint(argument):
            with pytest.raises(PipelineError) as caught:  # if only for its lack of inputs
                OPERATORS[name](**{argument: 1})
            said = " ".join(map(str, [caught.value, *(warning.message for warning in recwarn)]))
            assert re.search(f": {argument} (is not supported|is now called|has no effect)", said)


def epochs(library, folder, count, batch_size, policy, **reader):
    """The indices in each batch of two epochs."""
    plugin = importlib.import_module(f"{library.__name__}.plugin.pytorch")
    (file := folder / "file").write_bytes(b"x")
    with library.Pipeline(batch_size, 1, device_id=None) as pipe:
        listed = {"files": [str(file)] * count, "labels": list(range(count)), "name": "Reader"}
        pipe.set_outputs(library.fn.readers.file(**listed, **reader)[1])
    options = {"last_batch_policy": plugin.LastBatchPolicy[policy]}
    batches = plugin.DALIGenericIterator(pipe, ["n"], reader_name="Reader", **options)
    return [[np.ravel(batch["n"]).tolist() for (batch,) in batches] for _ in range(2)]


def test_only_dali_carries_samples_over(dali, tmp_path):
    assert epochs(dali, tmp_path, 3, 2, "FILL") == [[[0, 1], [2, 0]], [[1, 2]]]
    assert epochs(raydali, tmp_path, 3, 2, "FILL") == [[[0, 1], [2, 0]]] * 2


def test_only_dali_gives_an_empty_batch(dali, tmp_path):
    first = {"shard_id": 0, "num_shards": 2, "pad_last_batch": True}
    assert epochs(dali, tmp_path, 5, 2, "PARTIAL", **first)[0] == [[0, 1], []]
    assert epochs(raydali, tmp_path, 5, 2, "PARTIAL", **first)[0] == [[0, 1], [1]]
