"""The pool among other programs: detaching, files that name it, init systems, and swaps."""
