"""Until preload.py imports this from its new place."""

from jobpool.engines.claiming.in_flight import is_sibling as is_sibling
