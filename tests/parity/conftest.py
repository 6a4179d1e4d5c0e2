import numpy as np
import pytest
from support import encode, picture, write_files

import raydali


@pytest.fixture(scope="session")
def dali():
    return pytest.importorskip("nvidia.dali")


@pytest.fixture(scope="session")
def both(dali):
    """Runs one `graph(fn, types, files)` on raydali and on DALI, and returns each one's samples."""

    def one(library, graph, paths, batch_size):
        with library.Pipeline(batch_size or len(paths), 2, device_id=None, seed=3) as pipe:
            files, _ = library.fn.readers.file(files=[str(path) for path in paths])
            pipe.set_outputs(graph(library.fn, library.types, files))
        (output,) = pipe.run()
        return [np.array(sample) for sample in output]

    def run(graph, paths, batch_size=None):
        return one(raydali, graph, paths, batch_size), one(dali, graph, paths, batch_size)

    return run


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    sizes = [(375, 500), (500, 333), (97, 131), (64, 64), (213, 640), (301, 299)]
    contents = [encode(picture(*size, n), subsampling=n % 3) for n, size in enumerate(sizes)]
    return write_files(tmp_path_factory.mktemp("photos"), contents)
