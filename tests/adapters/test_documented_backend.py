"""The backend that the manual shows passes the contract, with the suite's own default store."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from turnstore.testing import BackendContract

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


class TestTheManualsBackend(BackendContract):
    @pytest.fixture(autouse=True)
    def page(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        self.names = {}
        for example in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)[:2]:
            exec(example, self.names)
        with self.names["store"]:
            yield

    def agent(self, store, name, owner=None):
        return self.names["TestMemory"]().agent(store, name, owner)


def test_assert_extends_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; from turnstore.testing import assert_extends"
    subprocess.run([sys.executable, "-c", program], check=True)
