from support.warnings import no_numeric_warnings  # noqa: F401
