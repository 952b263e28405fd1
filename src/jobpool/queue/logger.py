"""The logger through which errors in an app's code reach the app's own handlers."""

import logging


def app_logger() -> logging.Logger:
    """Ask for it at each use, since `dictConfig` disables every logger that was made before it."""
    logger = logging.getLogger("jobpool")
    logger.disabled = False
    return logger
