"""What a user is told about a package that is too old, or has dropped a private name."""

from importlib.metadata import version

import pytest

from turnstore import MissingExtra, extras

ORJSON = extras.Tested("orjson", "3.2", "3.11.7")


def test_versions_compare_as_numbers_and_newer_ones_pass():
    extras.check_version(ORJSON)
    with pytest.raises(MissingExtra, match=rf"orjson {version('orjson')} is too old.*'orjson>=3\.100,<=4\.0'"):
        extras.check_version(extras.Tested("orjson", "3.100", "4.0"))


def test_a_private_name_is_found_in_a_module_or_on_an_object():
    assert extras.check_private(ORJSON, "orjson:dumps.__name__") == "dumps"
    assert extras.check_private(ORJSON, "real.imag", 3) == 0


@pytest.mark.parametrize("name", ["orjson:_gone", "orjson._gone:name", "real._gone"])
def test_a_private_name_that_has_gone_is_reported_with_the_tested_versions(name):
    with pytest.raises(MissingExtra, match=rf"lacks {name}.*'orjson>=3\.2,<=3\.11\.7'"):
        extras.check_private(ORJSON, name, 3)
