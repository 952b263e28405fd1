"""The pool among other programs. `start` shows a start from top to bottom, and `swap` a swap."""
