"""Two ways to run out of room: a small file system where one can be mounted, or else a limit on the size of files."""

import resource
import subprocess
from contextlib import contextmanager, suppress

_LIMIT = 1 << 20  # no less than a segment of the server's write-ahead log


class Mounted:
    name = "a full file system"

    def __init__(self, folder):
        self.ballast = folder / "ballast"

    def fill(self, workers, cluster):
        with suppress(OSError), self.ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))

    def free(self, workers, cluster):
        self.ballast.unlink()
        if cluster:  # a server that cannot extend its write-ahead log shuts down
            cluster.restart()


class Limited:
    name = "a file size limit"

    def __init__(self):
        self.usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(self, workers, cluster):
        self._set((_LIMIT, self.usual[1]), workers, cluster)

    def free(self, workers, cluster):
        self._set(self.usual, workers, cluster)

    def _set(self, limits, workers, cluster):
        if cluster is None:
            for worker in workers:
                resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, limits)
            return
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)  # for the server to inherit
        try:
            cluster.restart()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, self.usual)


@contextmanager
def small_disk(folder, *, mount):
    folder.mkdir()
    if (
        mount
        and not subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", folder], capture_output=True
        ).returncode
    ):
        try:
            yield Mounted(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
    else:
        yield Limited()
