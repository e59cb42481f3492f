import ast
import subprocess
import sys
from pathlib import Path

import turnstore


def test_type_checkers_and_programs_see_the_same_names():
    tree = ast.parse(Path(turnstore.__file__).read_text())
    typed = [alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names]
    assert sorted(filter(None, typed)) == turnstore.__all__
    assert all(getattr(turnstore, name) for name in turnstore.__all__)


def test_the_public_names_load_no_extra():
    extras = "anthropic openai boto3 botocore google httpx2 psycopg fastapi genai_prices agents strands langgraph"
    program = f"import sys; sys.modules.update(dict.fromkeys({extras.split()})); from turnstore import *"
    subprocess.run([sys.executable, "-c", program], check=True)
