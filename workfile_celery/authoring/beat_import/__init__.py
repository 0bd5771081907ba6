"""`workfile import celery`: a Celery app's beat entries as Workfiles, and their tasks as a connector.

`entries` reads the app, `timing` gives an entry's trigger, `sending` its step, and `writing` the files.
"""
