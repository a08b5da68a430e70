"""Errors that a user can act on."""

import shlex
import sys

# For a message that names one of our commands: `samebit` alone is seldom on the PATH of a service or of make.
SAMEBIT = shlex.join([sys.executable, "-m", "samebit"])


class SamebitError(Exception):
    """A fault whose message is one line that names the cause; it is shown with no traceback."""


class Unsupported(SamebitError):
    """A sound model that samebit cannot run, though another program may. Never a damaged file."""


class DeviceUnavailable(SamebitError):
    """This kind of device cannot be used here; the message gives the cure."""


class DeviceError(SamebitError):
    """An open device failed, or ran out of memory."""
