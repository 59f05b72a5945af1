import pytest

import agenttrace_predictors
from agenttrace.workload.snapshot import Workload


@pytest.fixture(scope="session")
def loaded(synthetic_models):
    return agenttrace_predictors.load(synthetic_models)


@pytest.fixture(scope="session")
def unseen(unseen_store):
    return Workload.from_store(unseen_store)
