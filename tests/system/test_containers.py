"""The Dockerfile and the compose file, as far as they can be tried without a Docker engine."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import psycopg
import pytest
from packaging.requirements import Requirement

from tests.connectors.postgres import PostgresServer, url_of
from tests.support.fleet import SECRET_KEY, Fleet, Process
from tests.support.paths import CHECKOUT
from tests.support.redis_server import free_port
from tests.support.waiting import wait_until
from workfile_celery.embedded.binary import find_server

DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()
SECRETS = {
    "REDIS_PASSWORD": "0123abcd",
    "POSTGRES_PASSWORD": "4567abcd",
    "WORKFILE_SECRET_KEY": SECRET_KEY,
    "FLOWER_BASIC_AUTH": "ops:on-call",
}


@functools.cache
def compose_command():
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True).stdout
            numbers = [int(number) for number in re.findall(r"\d+", version)]
            if numbers >= [2, 24] or version.strip() == "dev":  # as conda-forge's build calls itself
                return command
    return None


def compose_config(folder, variables):
    """In a folder of its own, where no developer's .env is read."""
    shutil.copy(CHECKOUT / "docker-compose.yml", folder)
    env = {"PATH": os.environ["PATH"], "PROJECT": str(folder), **variables}
    if compose_command() is None:
        pytest.skip("Compose 2.24 or later is not installed")
    command = [*compose_command(), "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(tmp_path, name):
    done = compose_config(tmp_path, SECRETS | {name: ""})
    assert done.returncode != 0 and name in done.stderr


def test_every_service_is_checked_and_restarted_and_only_loopback_is_published(tmp_path):
    services = json.loads(compose_config(tmp_path, SECRETS | {"WORKERS": "5"}).stdout)["services"]
    assert set(services) == {"redis", "postgres", "worker", "beat", "server", "flower"}
    assert all(s["healthcheck"]["test"] and s["restart"] == "unless-stopped" for s in services.values())
    published = {(name, port["host_ip"]) for name, s in services.items() for port in s.get("ports", [])}
    assert published == {("server", "127.0.0.1"), ("flower", "127.0.0.1")}
    assert services["worker"]["deploy"]["replicas"] == 5
    assert [(v["type"], v["target"]) for v in services["redis"]["volumes"]] == [("volume", "/data")]
    assert [v["type"] for v in services["postgres"]["volumes"]] == ["volume"]
    for service in (services[name] for name in ("worker", "beat", "server")):
        [blobs] = [v for v in service["volumes"] if v["type"] == "volume"]
        assert (
            blobs["target"] == service["environment"]["WORKFILE_BLOB_URL"] and blobs["target"] in DOCKERFILE
        )
        assert "postgres" not in service["depends_on"]


@pytest.fixture
def postgres():
    """As the official image sets itself up."""
    with PostgresServer() as server:
        with psycopg.connect(url_of(server.port), autocommit=True) as connection:
            connection.execute("CREATE ROLE workfile LOGIN")
            connection.execute("CREATE DATABASE workfile OWNER workfile")
        yield server


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_services_commands_make_a_healthy_fleet(tmp_path, postgres):
    config = compose_config(tmp_path, SECRETS | {"WORKER_CONCURRENCY": "1"}).stdout
    redis_port = free_port()
    on_loopback = {"redis:6379": f"127.0.0.1:{redis_port}", "0.0.0.0": "127.0.0.1"}
    on_loopback |= {"postgres:5432": f"127.0.0.1:{postgres.port}", "5432": str(postgres.port)}
    config = config.replace("/data/blobs", str(tmp_path / "blobs"))
    on_loopback |= {"8000": str(free_port()), "5555": str(free_port())}
    config = re.sub(rf'(?<=[@":])({"|".join(on_loopback)})(?=["/])', lambda m: on_loopback[m[0]], config)
    services = json.loads(config)["services"]
    services["redis"]["command"][:1] = [find_server(), "--bind", "127.0.0.1", "--port", str(redis_port)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def passes(name):
        kind, *test = services[name]["healthcheck"]["test"]
        if kind == "CMD-SHELL":
            test = ["sh", "-c", test[0].replace("redis-cli", f"redis-cli -p {redis_port}")]
        env = {"PATH": path, **services[name]["environment"]}
        return subprocess.run(test, cwd=tmp_path, env=env, capture_output=True).returncode == 0

    with Fleet(tmp_path, None, None, env=services["server"]["environment"]) as fleet:
        assert passes("postgres")
        for name in ("redis", "server", "flower", "beat", "worker"):
            assert not passes(name), name
            env = {"PATH": path, **services[name]["environment"]}
            fleet.processes.append(
                Process(services[name]["command"], tmp_path, env, tmp_path / f"{name}.log")
            )
            wait_until(lambda name=name: passes(name), 90, f"{name} to be healthy")
        (tmp_path / "hello.yaml").write_text(
            "steps: [{a: {log.info: {message: hi}}}, {b: {wf.wait: {for: 1ms}}}]"
        )
        assert fleet.json("run", "hello.yaml")["status"] == "succeeded"
        wait_until(lambda: "postgresql://" in fleet.cli("doctor").stdout, what="doctor to reach the archive")
        doctor = fleet.cli("doctor")
        assert doctor.returncode == 0, doctor.stdout


def test_the_image_does_not_run_as_root():
    assert int(re.findall(r"^USER (\S+)$", DOCKERFILE.rpartition("\nFROM ")[2], re.MULTILINE)[-1]) > 0


def needed_by(distribution, extras, found):
    """Adds to `found` the installed distributions that it depends on, by name and extras."""
    for needed in map(Requirement, distribution.requires or ()):
        applies = not needed.marker or any(needed.marker.evaluate({"extra": e}) for e in ("", *extras))
        if applies and (key := (needed.name, *sorted(needed.extras))) not in found:
            found[key] = (
                distribution if needed.name == distribution.name else metadata.distribution(needed.name)
            )
            needed_by(found[key], needed.extras, found)
    return found


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_files_that_the_image_copies_are_enough_to_install_it(tmp_path):
    allowed = re.findall(r"^!(.+)$", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    source = tmp_path / "source"
    source.mkdir()
    for line in re.findall(r"^COPY ([^-].*)$", DOCKERFILE, re.MULTILINE):
        *names, target = line.split()
        assert set(names) <= set(allowed)
        for name in names:
            (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / target)
    [install] = re.findall(r"^RUN python (.*pip install.*)$", DOCKERFILE, re.MULTILINE)
    install = install.replace("/opt/workfile", shlex.quote(str(tmp_path / "env")))
    install = install.replace("--no-cache-dir", "--no-compile --no-deps")
    subprocess.run(f"{shlex.quote(sys.executable)} {install}", shell=True, cwd=source, check=True)
    # Fetching the dependencies would take minutes, so those that it declares are linked, and no others.
    [site] = tmp_path.glob("env/lib/*/site-packages")
    [product] = metadata.distributions(name="workfile-celery", path=[str(site)])
    for needed in needed_by(product, ["all"], {}).values():
        for top in {file.parts[0] for file in needed.files}:
            if not os.path.lexists(site / top):
                (site / top).symlink_to(needed.locate_file(top))
    script = "import workfile_celery.server.app, workfile_celery.cli.flower_server"
    script += ", workfile_celery.telemetry.spans"
    subprocess.run([tmp_path / "env/bin/python", "-c", script], cwd=tmp_path, check=True)
