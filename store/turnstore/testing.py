"""Guards for users' own test suites."""

from turnstore_projections.payloads.compare import Comparison, compare


def assert_extends(earlier: object, later: object, *, wire: str | None = None) -> Comparison:
    """Fails, naming the cause and showing the first differing bytes, unless `later` keeps `earlier`'s cached prefix.

    Each is any program's request body, as bytes, text or a dict, or else a `Payload` or `Request`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    comparison = compare(earlier, later, wire=wire)
    if not comparison.extends:
        raise AssertionError(str(comparison))
    return comparison
