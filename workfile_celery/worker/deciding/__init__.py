"""A worker's deciding process, which keeps timers, events and admission going while every slot is taken.

It takes messages from the control queue beside the pool, which takes one only for a free slot. It is a new
interpreter and not a fork, so it has none of the team's code, threads or connections, on any pool.
"""
