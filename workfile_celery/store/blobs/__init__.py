"""Content outside Redis: large values and files, each stored once under a name that its bytes give it.

1. A writer *pins* the name in Redis, makes the content durable, and only then lets a record refer to it.
2. A record ends with a *note* of the blobs that it refers to. The script that stores or copies the record
   makes its run, event, batch or dead letter a *holder* of each, and takes the writer's pin away.
3. The sweeper *dooms* a blob that has no pin, no living holder and no archived run, and then deletes it.

A writer that finds its name doomed takes the next generation of that name, so it neither waits for a deletion
nor races with one. Redis knows of a blob before it exists, so a crash leaves nothing to search for.
"""
