# One image for every process of a fleet. The project goes in /project: mount it, or copy it in an image of your own.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt LICENSE README.md ./
COPY connectors connectors
COPY triggers triggers
COPY workfile_celery workfile_celery
RUN python -m venv /opt/workfile && /opt/workfile/bin/pip install --no-cache-dir -c constraints.txt ".[all]"

FROM python:3.11-slim
# A new volume at /data/blobs takes its owner from the image.
RUN useradd --uid 10001 --create-home workfile && install -d -o workfile -g workfile /project /data/blobs
COPY --from=build /opt/workfile /opt/workfile
ENV PATH=/opt/workfile/bin:$PATH PYTHONUNBUFFERED=1 WORKFILE_LOG_FORMAT=json
# A private Redis would vanish with the container, so WORKFILE_REDIS_URL must be given.
ENV WORKFILE_EMBEDDED=0
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /project
EXPOSE 8000 5555
CMD ["workfile", "worker"]
