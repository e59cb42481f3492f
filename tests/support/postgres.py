"""A real PostgreSQL on loopback, and PgBouncer before it, from the installed programs."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

URL_VARIABLE = "TURNSTORE_TEST_POSTGRES"


def _programs() -> Path | None:
    """Debian keeps the server's programs off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


def program(name: str) -> Path:
    return _programs() / name


def _pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def missing(*, own: bool = False, pooler: bool = False) -> str | None:
    """What to install, if anything: for `server`, for a `cluster` of one's `own`, or for a `pooler` too."""
    if not find_spec("psycopg_pool"):
        return "psycopg is not installed. Run: pip install '.[postgres]'"
    if not _programs() and (own or not os.environ.get(URL_VARIABLE)):
        instead = "" if own else f", or set {URL_VARIABLE} to a server's URL"
        return f"PostgreSQL's initdb and pg_ctl were not found. Run: apt-get install postgresql{instead}"
    if pooler and not _pgbouncer():
        return "PgBouncer was not found. Run: apt-get install pgbouncer"
    return None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _unprivileged() -> dict:
    """Arguments for subprocess, since neither server runs as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def _folder(within: Path | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="turnstore-postgres-", dir=within) as folder:
        if account := _unprivileged():
            os.chown(folder, account["user"], account["group"])
        yield Path(folder)


class Cluster:
    """A server that may be stopped and started. Any role may log in without a password."""

    def __init__(self, folder: Path, initdb: tuple[str, ...], settings: dict[str, object]) -> None:
        self.folder, self.data, self.port = folder, folder / "data", free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run("initdb", *options, *initdb)
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": folder,
            "max_connections": 200,
            **settings,
        }
        with (self.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _run(self, program: str, *arguments: str) -> None:
        command = [_programs() / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **_unprivileged())
        if done.returncode:
            log = self.folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text()[-2000:] if log.exists() else ''}")

    def start(self) -> None:
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder / 'log'}")

    def stop(self, mode: str = "immediate") -> None:
        """An "immediate" stop is a crash: commits that were not flushed are lost. A "fast" one is clean."""
        if (self.data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode: str = "immediate") -> None:
        self.stop(mode)
        self.start()

    def forget_until_restart(self) -> Callable[[], None]:
        """Halts the background writing of commits that asked for no flush. Call the result to crash and lose them."""
        import psycopg

        with psycopg.connect(self.url) as connection:
            [(pid,)] = connection.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        os.kill(pid, signal.SIGSTOP)

        def crash() -> None:
            os.kill(pid, signal.SIGKILL)
            self.restart()

        return crash


@contextmanager
def cluster(within: Path | None = None, *initdb: str, **settings: object) -> Iterator[Cluster]:
    with _folder(within) as folder:
        own = Cluster(folder, initdb, settings)
        try:
            own.start()
            yield own
        finally:
            own.stop()


@contextmanager
def server(**settings: object) -> Iterator[str]:
    """The URL of the server that the environment names, or else of a new one."""
    if url := os.environ.get(URL_VARIABLE):
        yield url
    else:
        with cluster(**settings) as own:
            yield own.url


@contextmanager
def pooler(behind: Cluster) -> Iterator[str]:
    """The URL of a PgBouncer in transaction mode, which shares two server connections among all its clients."""
    with _folder() as folder:
        port = free_port()
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={behind.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        (folder / "pgbouncer.ini").chmod(0o644)
        with subprocess.Popen([_pgbouncer(), "--quiet", "pgbouncer.ini"], cwd=folder, **_unprivileged()) as process:
            try:
                _await_listener(port, process)
                yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
            finally:
                process.kill()


def _await_listener(port: int, process: subprocess.Popen) -> None:
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    raise RuntimeError(f"PgBouncer ended with status {process.returncode}")
