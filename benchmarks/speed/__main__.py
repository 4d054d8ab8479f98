"""Time every scorer, reader and report beside its peers, in one run, and print Markdown tables."""

import argparse
import compileall
import math
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from tabulate import tabulate

from .groups import GROUPS
from .runner import GroupProcess, PreviousGroupProcess
from .timing import format_duration, measure_best_times


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--labels", type=resolve_path, help="SCOPe40's label table; by default 11,211 synthetic labels")
    parser.add_argument("--sizes", type=int, nargs="+", default=[82, 1500, 11_211, 100_000])
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--previous", type=resolve_path, help="a checkout of an earlier version, to time as a peer")
    parser.add_argument("--skip-peers", nargs="+", default=[], metavar="NAME", help="peers to leave out, such as ranx")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=10, help="seconds after which a timer gets no further round")
    return parser.parse_args()


def resolve_path(text):
    return Path(text).resolve()


def time_group(group, size, options):
    """Yield a table row for each case."""
    with ExitStack() as stack:
        current = stack.enter_context(closing(GroupProcess(group, size, options.labels)))
        previous = options.previous and PreviousGroupProcess(group, size, options.labels, options.previous)
        if previous:
            stack.enter_context(closing(previous))
        while case := current.prepare_next_case():
            name, peer_names = case
            peers = {peer: partial(current.run_timer, peer) for peer in peer_names if peer not in options.skip_peers}
            if previous and previous.prepare_next_case():
                peers["previous version"] = previous.run_timer
            seconds, *peer_seconds = measure_best_times(
                [current.run_timer, *peers.values()], options.rounds, options.budget
            )
            megabytes = current.get_peak_megabytes()
            ratios = [
                f"{peer} {format_duration(duration)} ({duration / seconds:.2f}x)"
                for peer, duration in zip(peers, peer_seconds, strict=True)
                if math.isfinite(duration)
            ]
            yield [
                f"{size:,}",
                name,
                format_duration(seconds),
                f"{megabytes:.0f} MB" if megabytes else "",
                "; ".join(ratios),
            ]


def main():
    options = parse_options()
    # With bytecode, as pip leaves an installed package, and as the peers are.
    for checkout in filter(None, [Path(__file__).parents[2], options.previous]):
        compileall.compile_dir(checkout / "pytest_foldbench", quiet=1)
    for group in options.only:
        rows = [row for size in options.sizes for row in time_group(group, size, options)]
        table = tabulate(rows, ["domains", "case", "foldbench", "memory", "peers"], "github", disable_numparse=True)
        print(f"### {group}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
