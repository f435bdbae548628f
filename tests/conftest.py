import os
from functools import cache

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


@cache
def docker_answers():
    from crossprof.engine import Engine
    from crossprof.findings import Failure

    try:
        Engine.connect()
    except Failure:
        return False
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not os.environ.get("CI") and not docker_answers():
        pytest.skip("needs Docker")
