"""The housekeeper's threads, none of which may ever end."""

import threading
import time
from collections.abc import Callable

from jobpool.pool.engine import StoreUnavailable
from jobpool.pool.log import Outage, log

RETRY = 0.2
NOTICED_WITHIN = 3.0  # by a steward, which beats more often than that


def keep_doing(
    outage: Outage, step: Callable[[], None], unless_told: Callable[[], bool] | None = None
) -> None:
    """Call `step` over and over in a thread, whatever it raises.

    Every thread meets a store's outage, and one is to log it. The others pass `unless_told`, and
    speak only of trouble that lasts while that one has none.
    """

    def loop() -> None:
        untold_since = None
        while True:
            try:
                step()
            except StoreUnavailable as error:
                now = time.monotonic()
                untold_since = None if unless_told and unless_told() else untold_since or now
                if not unless_told or (untold_since and now > untold_since + NOTICED_WITHIN):
                    outage.began(error)
            except Exception as error:
                if outage.cause is None:
                    log.exception("%s failed", outage.what)
                outage.began(error)
            else:
                untold_since = None
                outage.ended()
                continue
            time.sleep(RETRY)

    threading.Thread(target=loop, name=outage.what, daemon=True).start()
