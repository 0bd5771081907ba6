import os

SECRET_KEY = "test"
USE_TZ = True
ROOT_URLCONF = "store.views"
STATIC_URL = "/static/"
INSTALLED_APPS = ["workfile_celery.django", "store"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
if port := os.environ.get("STORE_POSTGRES_PORT"):
    place = {"HOST": "127.0.0.1", "PORT": port, "USER": "test", "NAME": "postgres"}
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", **place}}
