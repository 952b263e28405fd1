"""The pool among other programs: detaching, files that name it, init systems, and swaps.

`launch` is the way in. A manager moves into its `premises` (a run directory from the `registry`,
the `seat` in it, a `pidfile`, an `embedded` server), loads the app, and runs with an `office`
that deals with everything outside the pool.

In a swap the office starts a `successor`, which applies for the seat like any other manager.
The managers that follow each other in this way are a `lineage`, whose first stays as a `standin`.
"""
