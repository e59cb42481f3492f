"""An HTTP proxy that records the model calls of a program in any language.

`app` admits a request and stores it, `relay` passes its response back, and `serving` runs them. `upstreams` and `codex`
say where calls go, and `child` runs the command that makes them.
"""

from ..extras import require

for _module in ("uvicorn", "starlette", "httpx2"):
    require(_module, "proxy")
