from workfile_celery.cli import main

main()
