"""Running an action as the team's own task would run: under its Celery app, with its Django looked after."""
