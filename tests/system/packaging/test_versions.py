"""The versions that pyproject.toml allows are the ones that are tested."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts.oldest_versions import oldest_versions
from tests.support.paths import CHECKOUT


def pins(file):
    lines = [line for line in (CHECKOUT / file).read_text().splitlines() if not line.startswith("#")]
    return {canonicalize_name(name): Version(version) for name, version in (n.split("==") for n in lines)}


def test_each_lower_bound_is_the_version_that_is_tested():
    wanted = {canonicalize_name(name): Version(version) for name, version in oldest_versions().items()}
    tested = pins("constraints-oldest.txt")
    assert {"celery", "redis", "sqlalchemy", "django"} <= wanted.keys()
    assert {name: tested.get(name) for name in wanted} == wanted


@pytest.mark.parametrize("name", ["celery", "kombu", "billiard"])
def test_what_is_patched_stops_at_the_newest_minor_version_that_is_tested(name):
    dependencies = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (each.specifier for each in map(Requirement, dependencies) if each.name == name)
    tested = pins("constraints.txt")[name]
    assert tested in allowed
    assert Version(f"{tested.major}.{tested.minor + 1}") not in allowed
