"""asyncio: an event loop from the import gets a selector and a wake-up socket in each fork."""

import ctypes
import selectors
import sys
import threading
from functools import partial
from typing import Any

from jobpool.integrations import executors
from jobpool.integrations.inherited import Repair, before_first_call

# Shared with the parent, where a change would count too. Nor may they be closed: a kqueue is not
# inherited, so its number may be another file's by now.
_inherited_selectors: list[selectors.BaseSelector] = []


def prepare_loop(loop: Any) -> Repair | None:
    return None if loop.is_closed() else partial(_renew, loop)


def prepare_uvloop(loop: Any) -> Repair | None:
    """libuv has a call for this, which uvloop contains but does not offer."""
    if loop.is_closed() or loop.is_running():
        return None
    module = sys.modules["uvloop.loop"]
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
    address = ctypes.c_void_p(pointer(module.libuv_get_loop_t_ptr(loop), None))
    uv_loop_fork = ctypes.PyDLL(module.__file__).uv_loop_fork
    return lambda: loop.is_closed() or uv_loop_fork(address)


def _renew(loop: Any) -> None:
    if loop.is_closed():
        return
    thread, loop._thread_id = loop._thread_id, None
    _renew_selector(loop)
    for transport in list(loop._transports.values()):
        if hasattr(transport, "write_eof"):  # a connection; now its pool knows to replace it
            transport.abort()
    if loop._default_executor:
        executors.renew_threads(loop._default_executor)
    if thread:
        loop._thread_id = thread
        before_first_call(loop, "call_soon_threadsafe", partial(_run_in_thread, loop))


def _renew_selector(loop: Any) -> None:
    inherited, loop._selector = loop._selector, selectors.DefaultSelector()
    _inherited_selectors.append(inherited)
    for key in inherited.get_map().values():
        loop._selector.register(key.fileobj, key.events, key.data)
    loop._close_self_pipe()
    loop._make_self_pipe()


def _run_in_thread(loop: Any) -> None:
    loop._thread_id = None
    threading.Thread(target=loop.run_forever, name="asyncio", daemon=True).start()
