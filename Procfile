web: exec workfile serve --host "${SERVER_HOST:-127.0.0.1}" --port "${PORT:-8000}"
worker: exec workfile worker --concurrency "${WORKER_CONCURRENCY:-4}"
beat: exec workfile beat
flower: exec workfile flower
