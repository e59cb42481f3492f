# Sourced by the scripts beside it. `use_venv NAME PIP_ARGUMENTS...` makes .venv-NAME if need be, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_venv() {
  local venv="$root/.venv-$1" python="${PYTHON:-python3}" wanted
  shift
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "turnstore needs Python 3.11 or later. Install it, or name it with PYTHON=/path/to/python." >&2
    exit 1
  fi
  wanted=$({ cat "$root/pyproject.toml"; echo "$root $*"; "$python" -V; } | cksum)
  if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Setting up $venv" >&2
    "$python" -m venv --clear "$venv"
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@") >&2
    echo "$wanted" >"$venv/installed"
  fi
  export VIRTUAL_ENV="$venv" PATH="$venv/bin:$PATH"
  export AWS_EC2_METADATA_DISABLED=true OPENAI_AGENTS_DISABLE_TRACING=1 LANGSMITH_TRACING=false
}
