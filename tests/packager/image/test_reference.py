import pytest

from emberlet_packager.image.reference import Reference

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("on-skeleton")]

DIGEST = f"sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("text", "full", "short"),
    [
        ("python", "docker.io/library/python:latest", "python:latest"),
        ("python:3.12-slim", "docker.io/library/python:3.12-slim", "python:3.12-slim"),
        ("team/app", "docker.io/team/app:latest", "team/app:latest"),
        ("localhost/app", "localhost/app:latest", "localhost/app:latest"),
        ("host:5000/a/b:v1", "host:5000/a/b:v1", "host:5000/a/b:v1"),
        ("[::1]:5000/app", "[::1]:5000/app:latest", "[::1]:5000/app:latest"),
        (f"app:v1@{DIGEST}", f"docker.io/library/app@{DIGEST}", f"app@{DIGEST}"),
    ],
)
def test_names_follow_dockers_rules(text, full, short):
    reference = Reference.parse(text)
    assert (str(reference), reference.short) == (full, short)


def test_a_mirror_may_add_a_prefix():
    assert str(Reference.parse("python:3.12").at_mirror("cache.test/hub")) == "cache.test/hub/library/python:3.12"
