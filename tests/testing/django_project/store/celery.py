import os

from celery import Celery

app = Celery("store", broker=os.environ["WORKFILE_REDIS_URL"], backend=os.environ["WORKFILE_REDIS_URL"])
