import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.docker import PROJECT_ROOT


def read_pins(name):
    return [Requirement(line) for line in (PROJECT_ROOT / name).read_text().splitlines()]


def test_pins_are_exact_without_urls_and_match_dev_pins():
    runtime_pins, dev_pins = read_pins("requirements.txt"), read_pins("requirements-dev.txt")
    assert all(pin.url is None and str(pin.specifier).startswith("==") for pin in runtime_pins + dev_pins)
    assert {(pin.name, pin.specifier) for pin in runtime_pins} <= {
        (pin.name, pin.specifier) for pin in dev_pins
    }


def test_every_dependency_is_pinned_within_its_bounds():
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
    for name, dependencies in (
        ("requirements.txt", project["project"]["dependencies"]),
        ("requirements-dev.txt", project["dependency-groups"]["dev"]),
    ):
        for requirement in map(Requirement, dependencies):
            pinned_versions = [
                str(pin.specifier)[2:]
                for pin in read_pins(name)
                if pin.name == canonicalize_name(requirement.name)
            ]
            assert pinned_versions, f"{requirement.name} is not in {name}: run make pins"
            assert all(version in requirement.specifier for version in pinned_versions), requirement
