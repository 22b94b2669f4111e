"""Time zones of any library, as names that pandas reads and a model file can hold."""

import datetime
import os
import re
import zoneinfo
from typing import Any

_FILE = re.compile(r"""tzfile\((['"])(.+)\1\)""")  # dateutil shows its file only in its repr
_NAME_IN_PATH = re.compile(r".*zoneinfo[^/]*/(?:posix/)?")


def zone_name(date: Any) -> str:
    """Return the IANA name of a date's zone or, if it has none, its standard offset."""
    zone = date.tzinfo
    source = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not source and (file := _FILE.fullmatch(repr(zone))):
        source = file[2]
    elif not source and repr(zone) == "tzlocal()":
        source = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if source:
        if os.path.isabs(source) and not _NAME_IN_PATH.match(source):
            source = os.path.realpath(source)
        try:
            return zoneinfo.ZoneInfo(_NAME_IN_PATH.sub("", source)).key
        except KeyError, ValueError, OSError:
            pass
    return str(datetime.timezone(date.utcoffset() - (date.dst() or datetime.timedelta())))
