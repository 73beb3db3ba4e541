#!/usr/bin/env python3
"""Times the lowering passes on programs of one shape and two sizes. A linear pass grows tenfold."""

import argparse
import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

CALLEES = """
func @step(%x: i64) -> i64 { %y = mul(%x, %x) return %y }
func @early(%x: i64) -> i64 { %c = lt(%x, 0) if(%c) { return %x } %y = neg(%x) return %y }
"""
# Each link reads %v, the value so far, and gives %w. A # stands for its number.
LINKS = {
    "straight": "%a# = add(%v, %k) %b# = add(%k, %v) %dead# = neg(%v) %w = xor(%a#, %b#)",
    "calls": "%a# = call(@step, %v) %w = call(@early, %a#)",
    "selects": "%c# = lt(%v, #) %w = if(%c#) { %a# = neg(%v) yield %a# } else { yield %k }",
    "guards": "%c# = lt(%v, #) if(%c#) { return %k } %w = add(%v, %k)",
    "loops": "%w, %same# = for(0, %k, 1, %v, %k) (%i#: i64, %a#: i64, %b#: i64) "
    "{ %s# = add(%a#, %b#) yield %s#, %b# }",
    "diamonds": "%c# = lt(%v, #) cond_br %c#, ^a#, ^j#(%v, %k) "
    "^a#: %g# = gather(%t, %v, axis=0) br ^j#(%g#, %k) "
    "^j#(%u#: i64, %same#: i64): %w = add(%u#, %same#)",
}


def program(link: str, count: int) -> str:
    links = "\n".join(
        link.replace("%v", f"%v{i}").replace("%w", f"%v{i + 1}").replace("#", str(i))
        for i in range(count)
    )
    signature = "func @main(%v0: i64, %k: i64, %t: i64[n]) -> i64 cfg"
    return f"{CALLEES}{signature} {{\n{links}\nreturn %v{count}\n}}\n"


def milliseconds(opt: Path, text: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "p.kir").write_text(text)
        command = [
            str(opt),
            "p.kir",
            "--entry=main",
            "--passes=lower",
            "--no-verify",
            "--time-passes",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    times: dict[str, float] = defaultdict(float)
    for time, name in re.findall(r"([\d.]+) ms  (\S+)", done.stderr):
        times[name] += float(time)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--links", type=int, default=2500, help="in the smaller program")
    options = parser.parse_args()
    opt = options.bin.resolve() / "kiln-opt"
    print(
        "| Program | Small, ms | Ten times that, ms | Ratio | Slowest pass |\n|---|---|---|---|---|"
    )
    for name, link in LINKS.items():
        small, large = (milliseconds(opt, program(link, options.links * k)) for k in (1, 10))
        before, after = small.pop("total"), large.pop("total")
        slowest = max(large, key=lambda p: large[p])
        times = f"{before:.0f} | {after:.0f} | {after / before:.1f}"
        print(f"| {name} | {times} | {slowest}, {large[slowest]:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
