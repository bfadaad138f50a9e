from contextlib import ExitStack, closing

import pytest

from tests.evaluation.executors.helpers import started


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from tests.evaluation.executors.dask_cluster import Cluster

    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture(params=["local", pytest.param("dask", marks=pytest.mark.slow)])
def start(request):
    address = None
    if request.param == "dask":
        cluster = request.getfixturevalue("cluster")
        cluster.workers or cluster.add()
        address = cluster.address
    with ExitStack() as cleanup:
        yield lambda project: started(cleanup, project, address)
