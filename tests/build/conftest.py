import pytest

from support.projects import Folder, remove_volumes


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Holds the projects that use Docker. Their volumes stay until the end, so a board is copied once."""
    path = tmp_path_factory.mktemp("projects").resolve()
    yield path
    remove_volumes(path)


@pytest.fixture
def folder(tmp_path, request):
    """An empty project, whose name a careless shell would trip on."""
    if request.node.get_closest_marker("docker"):
        tmp_path = request.getfixturevalue("scratch") / tmp_path.name
    return Folder(tmp_path.resolve() / "my $project's")
