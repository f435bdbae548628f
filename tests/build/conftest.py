import pytest

from crossprof.engine import Engine
from support.projects import Folder


@pytest.fixture
def folder(tmp_path, request):
    """An empty project, whose name a careless shell would trip on. Its volumes go with it."""
    made = Folder(tmp_path.resolve() / "my $project's")
    yield made
    if request.node.get_closest_marker("docker"):
        engine = Engine.connect()
        for name, labels in engine.volumes().items():
            if labels.get("crossprof.project", "").startswith(str(made.path)):
                engine.remove_volume(name)
