"""A fleet in memory, which takes the calls of every client and outbox of the process during a test.

`operations` answers those calls on one `Stage`. What to refuse, admit, show or retry is decided by the same
functions as on a real fleet. Only what Redis would keep, and its scripts would do, is written again here.
"""
