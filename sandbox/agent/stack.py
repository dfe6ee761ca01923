"""Room for Python's frames.

CPython 3.11 and later keep frames in chunks of 16 KiB, and map and unmap one whenever the calls
cross its edge. In gVisor that makes recursive code, such as tab completion, many times slower.
"""

from collections.abc import Callable

# A chunk is doubled until its first frame fits. This one takes just over half of 1 MiB, which it
# never touches, and leaves the rest for some thousands of others.
FRAME_SLOTS = 1 << 16


def run_with_room(function: Callable[[], None]) -> None:
    def call() -> None:
        function()

    call.__code__ = call.__code__.replace(co_stacksize=FRAME_SLOTS)
    call()
