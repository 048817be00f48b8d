"""Logs where they live: databases, and an object store. The servers are real, on loopback."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from conftest import cli, simulated

import playhead
from playhead import InputError
from playhead.data.sources import read_table

PASSWORD = "s3cr3t-of-this-test"
LOG = simulated(1500, users=50, items=30)
LOG = LOG.assign(ts=pd.to_datetime(LOG.ts, unit="s"), **{'odd "name"; --': np.arange(1500) % 3})
ITEMS = pd.DataFrame({"item_id": range(30), "genre": np.arange(30) % 4 * 3})
TABLES = {"plays": LOG, "items": ITEMS}

pytestmark = pytest.mark.xdist_group("servers")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(attempt, errors):
    for _ in range(300):
        try:
            return attempt()
        except errors:
            time.sleep(0.1)
    return attempt()


@pytest.fixture(scope="module")
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield patch


@pytest.fixture(scope="module")
def postgres(environment):
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        pytest.skip("PostgreSQL's server is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        options = {
            "cwd": folder,
            "user": user,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        settings = [
            "-U",
            "me",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run([initdb, "-D", "data", *settings], check=True, **options)
        command = [
            Path(initdb).resolve().with_name("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        with subprocess.Popen(command, **options) as server:
            try:
                environment.setenv("PGPASSWORD", PASSWORD)
                url = f"postgresql://me@127.0.0.1:{port}/postgres"
                with (
                    wait_for(lambda: dbapi.connect(url), dbapi.Error) as connection,
                    connection.cursor() as cursor,
                ):
                    for name, frame in TABLES.items():
                        cursor.adbc_ingest(name, pa.Table.from_pandas(frame))
                    cursor.execute("CREATE SEQUENCE counter")
                    connection.commit()
                yield url
            finally:
                server.terminate()


@pytest.fixture(scope="module")
def sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqlite") / "shop.db"
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in TABLES.items():
            frame.to_sql(name, connection, index=False)
    return path


@pytest.fixture(scope="module")
def duck(tmp_path_factory):
    path = tmp_path_factory.mktemp("duckdb") / "shop.duckdb"
    with duckdb.connect(path) as connection:
        for name, frame in TABLES.items():
            connection.from_arrow(pa.Table.from_pandas(frame)).create(name)
    return path


@pytest.fixture(scope="module")
def bucket(environment, tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("MinIO, an S3-compatible server, is not installed")
    address = f"127.0.0.1:{free_port()}"
    folder = tmp_path_factory.mktemp("minio")
    keys = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_ENDPOINT_URL": f"http://{address}",
    }
    for name, value in (
        keys | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    ).items():
        environment.setenv(name, value)
    own = {
        "MINIO_ROOT_USER": "tester",
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [
        "minio",
        "server",
        "--quiet",
        "--address",
        address,
        "--certs-dir",
        folder / "certs",
        folder / "data",
    ]
    with subprocess.Popen(command, env=os.environ | own, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: socket.create_connection(address.split(":")).close(), OSError)
            wait_for(lambda: fsspec.filesystem("s3").mkdir("logs"), OSError)
            yield "s3://logs"
        finally:
            server.kill()


@pytest.fixture
def closed_address(monkeypatch):
    """A port that the test holds and that refuses connections. S3 requests would go there too."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield address


@pytest.fixture(scope="module")
def expected():
    return playhead.train(playhead.init(LOG, "y", join=[ITEMS])).results.validation["prediction"]


def all_text(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("database", ["postgres", "sqlite", "duck"])
def test_tables_in_a_database_give_the_run_of_the_same_frames(
    request, database, expected, tmp_path
):
    address = request.getfixturevalue(database)
    said = cli(
        "init",
        f"{address}#plays",
        "--join",
        f"{address}#items",
        "--target",
        "y",
        "--out",
        tmp_path / "c.yaml",
    )
    assert said.returncode == 0, said.stderr
    run = playhead.train(tmp_path / "c.yaml", tmp_path / "run")
    pd.testing.assert_series_equal(run.results.validation["prediction"], expected)

    query = (
        f"{address}#SELECT user_id, item_id, ts FROM plays "
        "WHERE user_id / 1 = 7 AND 'a//b' LIKE 'a/_b' ORDER BY ts;"
    )
    np.testing.assert_array_equal(
        playhead.predict(tmp_path / "run", query), run.predict(LOG[LOG.user_id == 7])
    )
    playhead.report(tmp_path / "run", out=tmp_path / "report.html")
    assert PASSWORD.encode() not in all_text(tmp_path) + said.stderr.encode()


@pytest.mark.parametrize("database", ["postgres", "sqlite", "duck"])
@pytest.mark.parametrize(
    "selection", ["play", 'plays"; DROP TABLE plays; --', "SELECT nothing FROM plays", ""]
)
def test_a_wrong_table_or_query_is_a_clear_error_and_changes_nothing(request, database, selection):
    address = request.getfixturevalue(database)
    with pytest.raises(InputError, match=r"cannot be read|name a table"):
        read_table(f"{address}#{selection}")
    assert len(read_table(f"{address}#plays")) == 1500


def test_a_query_cannot_write(postgres):
    with pytest.raises(InputError, match="read-only"):
        read_table(f"{postgres}#SELECT nextval('counter')")


def test_postgres_own_types_mean_what_they_do_elsewhere(postgres):
    key = uuid.UUID(int=7)
    cells = f"'{key}'::uuid AS u, 7::numeric(12, 2) AS n, "
    cells += "'44 min 59 s'::interval AS i, '2024-03-01 09:00+09'::timestamptz AS t"
    rows = pd.DataFrame({"u": [str(key)], "n": 7, "i": 2699, "t": "2024-03-01", "y": 1})
    config = {
        "data": {"train": rows, "target": "y"},
        "clock": "order",
        "features": [{"kind": "count", "keys": [list("unit")]}],
    }
    assert playhead.featurize(config, test=f"{postgres}#SELECT {cells}").iloc[0, 0] == 1


def test_a_wrong_password_is_named_and_not_shown(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "wrong-guess")
    with pytest.raises(InputError, match="PGPASSWORD") as error:
        read_table(f"{postgres}#plays")
    assert "wrong-guess" not in str(error.value)


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://me:{password}@{address}/shop#plays",
        "postgresql://me:a#{password}@{address}/shop#plays",
        "postgresql://me:a/{password}@{address}/shop#plays",
        "postgresql://{address}/shop?user=me&password={password}#plays",
        "s3://key:{password}@logs/plays.csv",
    ],
)
def test_a_password_in_a_url_is_refused_without_being_shown(template, closed_address, tmp_path):
    url = template.format(password=PASSWORD, address=closed_address)
    (tmp_path / "c.yaml").write_text(f"data: {{train: '{url}', target: y}}\nfeatures: []\n")
    for command in (["init", url, "--target", "y"], ["train", tmp_path / "c.yaml"]):
        said = cli(*command, "--out", tmp_path / "out")
        assert (said.returncode, "in the environment" in said.stderr) == (2, True)
        assert PASSWORD not in said.stdout + said.stderr


def test_a_database_is_an_input_that_no_output_replaces(sqlite):
    with pytest.raises(InputError, match="an input of this command"):
        playhead.init(f"{sqlite}#plays", "y", sqlite, force=True)


def test_the_log_side_tables_config_run_and_outputs_may_all_be_in_an_object_store(
    bucket, expected, tmp_path
):
    LOG[:700].to_parquet(f"{bucket}/plays/part-1.parquet")
    LOG[700:].to_parquet(f"{bucket}/plays/part-2.parquet")
    ITEMS.to_csv(f"{bucket}/items.csv.gz", index=False)
    later = LOG.assign(ts=LOG.ts + pd.Timedelta("60D"))[:200]
    later.to_csv(f"{bucket}/later.csv", index=False)
    for command in (
        f"init {bucket}/plays --join {bucket}/items.csv.gz --target y --out {bucket}/c.yaml",
        f"train {bucket}/c.yaml --out {bucket}/runs/first",
        f"predict {bucket}/runs/first {bucket}/later.csv --out {bucket}/scores.csv",
    ):
        said = cli(*command.split(), cwd=tmp_path)
        assert said.returncode == 0, said.stderr
    assert not list(tmp_path.iterdir())

    run = playhead.load(f"{bucket}/runs/first")
    pd.testing.assert_series_equal(run.results.validation["prediction"], expected)
    np.testing.assert_allclose(pd.read_csv(f"{bucket}/scores.csv"), run.predict(later))
    score = playhead.score(f"{bucket}/runs/first", f"{bucket}/later.csv")["test"]
    assert playhead.leaderboard(f"{bucket}/runs/first")["test"][0] == score
    playhead.report(f"{bucket}/runs/first", out=f"{bucket}/report.html")
    playhead.observe(f"{bucket}/runs/first", f"{bucket}/lat*.csv", f"{bucket}/runs/second")
    assert len(playhead.load(f"{bucket}/runs/second").log) == 1700
    files = fsspec.filesystem("s3", use_listings_cache=False)
    assert not any(
        PASSWORD.encode() in content for content in files.cat(files.find("logs")).values()
    )

    for attempt, message in [
        (
            lambda: playhead.train(f"{bucket}/c.yaml", f"{bucket}/runs/first", force=True),
            "already exists",
        ),
        (
            lambda: playhead.featurize(f"{bucket}/c.yaml", f"{bucket}/plays/part-1.parquet"),
            "an input",
        ),
        (
            lambda: playhead.predict(run, later, f"{bucket}/runs/first/history/rows.parquet"),
            "a part of the run",
        ),
        (lambda: playhead.predict(run, f"{bucket}/absent.csv"), "no such file"),
        (lambda: playhead.predict(run, later, "s3://no-such-bucket/scores.csv"), "no-such-bucket"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_wrong_key_for_the_store_is_named_and_not_shown(bucket, tmp_path):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-guess"}
    said = cli(
        "init",
        f"{bucket}/later.csv",
        "--target",
        "y",
        "--out",
        tmp_path / "c.yaml",
        env=environment,
    )
    assert said.returncode == 2
    assert "credentials" in said.stderr
    assert "wrong-guess" not in said.stderr


@pytest.mark.usefixtures("closed_address")
def test_a_url_that_pathlib_flattened_never_becomes_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="s3://logs/demo is a URL"):
        playhead.simulate(100, Path("s3://logs/demo"))
    assert not list(tmp_path.iterdir())
