"""`logging`: failures reach the app's handlers, and lines that find none join the pool's log."""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from jobpool.integrations import observed_job
from jobpool.integrations.observed_job import REPORTED, ObservedJob
from jobpool.pool.log import log
from jobpool.queue.failure import traceback_of
from jobpool.queue.logger import app_logger

LONGEST_TRACEBACK = 10_000
INSTALLED_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/.]+)")


class ToPoolLog(logging.Handler):
    """Passes a record to the pool's log, with the job that it comes from."""

    def emit(self, record: logging.LogRecord) -> None:
        if job := observed_job.current():
            vars(record).update(job.fields | vars(record))
        for handler in log.handlers:
            handler.handle(record)


def adopt_unhandled_lines(app_modules: Collection[str]) -> None:
    """As logging's last resort and not as a root handler, so that a later set-up still works."""
    root, configure = logging.root, logging.basicConfig
    if root.handlers or isinstance(logging.lastResort, ToPoolLog):
        return
    logging.lastResort = ToPoolLog()
    if lowered := root.level == logging.WARNING:
        _keep_levels_of_handled_loggers()
        root.setLevel(logging.INFO)
        packages = {module.partition(".")[0] for module in app_modules}
        logging.lastResort.addFilter(partial(_is_wanted, packages))

    def basic_config(**options: Any) -> None:
        """`logging.info()` calls this without options, to give the root a handler of its own."""
        if options:
            if lowered and not root.handlers and root.level == logging.INFO:
                root.setLevel(logging.WARNING)
            configure(**options)

    logging.basicConfig = basic_config


def to_pool(job: ObservedJob, error: BaseException, line: str, *, final: bool) -> None:
    """Log a failure, unless the app's handlers will write it to the same streams."""
    if not any(map(_is_on_standard_stream, _apps_handlers())):
        if not final:  # a final one has its traceback in the failed list
            line += "\n" + traceback_of(error)[-LONGEST_TRACEBACK:]
        log.error("%s", line, extra=_extra(job))


def to_app(job: ObservedJob, error: BaseException, line: str) -> None:
    if any(_apps_handlers()):
        app_logger().error("%s", line, exc_info=error, extra=_extra(job))


@contextlib.contextmanager
def amending(
    logger: logging.Logger, job: ObservedJob, error: BaseException, line: str
) -> Iterator[None]:
    """Make the error that an engine's own library logs in this block our report of the failure."""

    def amend(record: logging.LogRecord) -> bool:
        if record.levelno == logging.ERROR:
            logger.removeFilter(amend)
            record.msg, record.args = "%s", (line,)
            record.exc_info = type(error), error, error.__traceback__
            vars(record).update(_extra(job))
        return True

    if logger.disabled:
        to_app(job, error, line)
    logger.addFilter(amend)
    try:
        yield
    finally:
        logger.removeFilter(amend)


def _is_wanted(app_packages: set[str], record: logging.LogRecord) -> bool:
    """A library's INFO lines, such as httpx's URLs, may hold secrets. They have to be asked for."""
    installed = INSTALLED_PACKAGE.findall(record.pathname)
    if record.levelno >= logging.WARNING or not installed or installed[-1] in app_packages:
        return True
    if (job := observed_job.current()) and job.name.partition(".")[0] == installed[-1]:
        return True  # RQ imports a job's module by its name, whether or not `app` lists it
    logger = logging.getLogger(record.name)
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger is not logging.root


def _keep_levels_of_handled_loggers() -> None:
    """A handler of the app's, which may send mail, must get no more lines than it did."""
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger) and logger.handlers:
            logger.setLevel(logger.getEffectiveLevel())


def _extra(job: ObservedJob) -> dict[str, object]:
    return {**job.fields, REPORTED: True}


def _apps_handlers() -> Iterator[logging.Handler]:
    """Those that an error of the logger `jobpool` would reach."""
    logger: logging.Logger | None = app_logger()
    if logger and logger.isEnabledFor(logging.ERROR):
        while logger:
            yield from (handler for handler in logger.handlers if handler.level <= logging.ERROR)
            logger = logger.parent if logger.propagate else None


def _is_on_standard_stream(handler: logging.Handler) -> bool:
    """One with a filter, such as Django's for DEBUG, may write nothing."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if isinstance(handler, logging.StreamHandler) and not handler.filters:
            return handler.stream.fileno() in (1, 2)
    return False
