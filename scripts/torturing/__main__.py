"""Harms a store's writers, then checks that nothing acknowledged is lost, doubled, interleaved or stale."""

import argparse
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from support import citus, postgres

from .trials import ONLY_ON, TRIALS, Stuck, Trial


def run(name, trial):
    """Prints the trial's figures and faults, and returns whether it passed."""
    started = time.monotonic()
    with trial:
        try:
            figures, faults = TRIALS[name](trial), trial.faults()
        except Stuck as stuck:
            figures, faults = {}, [*(note.detail for note in trial.notes.of("fault")), str(stuck)]
    figures = {"turns": trial.count("finished"), "requests": trial.count("sent"), **figures}
    verdict = f"FAILED with {len(faults)} faults" if faults else "passed"
    print(f"{name} on {trial.kind}: {verdict} in {time.monotonic() - started:.0f} s")
    print(
        "  "
        + ", ".join(
            f"{count:,} {what}" for what, count in figures.items() if count or what not in ("turns", "requests")
        ),
        flush=True,
    )
    for fault in faults[:10]:
        print(f"  - {fault}")
    return not faults


def main():
    parser = argparse.ArgumentParser(
        prog="scripts/torture",
        description=__doc__,
        epilog="trials:\n" + "\n".join(f"  {name:10}{trial.__doc__}" for name, trial in TRIALS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help="all by default")
    parser.add_argument("--database", choices=["sqlite", "postgres", "citus"], help="the first two by default")
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="fixes every choice but the scheduler's; fresh by default",
    )
    parser.add_argument("--short", action="store_true", help="a few seconds of each trial")
    parser.add_argument("--encrypted", action="store_true", help="give every store a key")
    args = parser.parse_args()
    key = random.randbytes(32) if args.encrypted else None
    if unknown := set(args.trials) - set(TRIALS):
        parser.error(f"there is no trial {unknown.pop()!r}; choose from {', '.join(TRIALS)}")
    kinds = [args.database] if args.database else ["sqlite", "postgres"]
    plan = [(name, kind) for name in args.trials or TRIALS for kind in kinds if kind in ONLY_ON.get(name, kinds)]
    if not plan:
        parser.error(f"{args.trials[0]} needs --database {' or '.join(sorted(ONLY_ON[args.trials[0]]))}")
    if "citus" in kinds and (reason := citus.missing(own=True)):
        sys.exit(reason)
    if "postgres" in kinds and (reason := postgres.missing(own=True)):
        sys.exit(f"{reason}\nOr pass --database sqlite.")
    print(f"Seed {args.seed}", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="turnstore-torture-")))
        folder.chmod(0o755)  # the server may run as another user
        fsync = "off" if args.short else "on"  # it makes recovery slow, and matters only when the machine crashes
        servers = citus if "citus" in kinds else postgres
        cluster = None if kinds == ["sqlite"] else stack.enter_context(servers.cluster(fsync=fsync))
        passed = []
        for number, (name, kind) in enumerate(plan):
            (place := folder / f"{name}_{number}").mkdir()
            passed.append(run(name, Trial(kind, place, args.seed, args.short, cluster, key)))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
