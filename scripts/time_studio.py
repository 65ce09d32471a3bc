#!/usr/bin/env python3
"""Times the studio through its server: runs of the default size, then strokes for the last of them.

It starts a studio of its own in an empty folder, and reads that process's memory from Linux's /proc.
"""

import argparse
import json
import statistics
import struct
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

# Of the pictures that the page sends.
SIDE = 140


def seven() -> bytes:
    """A PNG like the pad's."""

    def grey(x: int, y: int) -> int:
        return 255 * (32 <= y < 40 and 38 <= x < 102 or 32 <= y < 112 and abs(x - 112 + y * 0.42) < 4.5)

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = (b"\0" + b"".join(bytes([grey(x, y)] * 3 + [255]) for x in range(SIDE)) for y in range(SIDE))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", SIDE, SIDE, 8, 6, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"".join(rows))) + chunk(b"IEND", b"")


class Studio:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.pid = process.pid
        address = urlsplit(next(iter(process.stdout or [])).strip())
        self.connection, self.token = HTTPConnection(address.netloc), address.query

    def call(self, path: str, body: bytes | None = None) -> Any:
        self.connection.request("GET" if body is None else "POST", f"/api/{path}&{self.token}", body)
        answer = json.load(self.connection.getresponse())
        if "error" in answer:
            raise SystemExit(answer["error"])
        return answer

    def last_run(self) -> Any:
        """Waits for it as the page does."""
        while (run := self.call("board?tab=timer")[-1])["is_under_way"]:
            time.sleep(0.02)
        if run["problem"]:
            raise SystemExit(run["problem"]["error"])
        return run

    def train(self, settings: dict[str, str]) -> None:
        self.call("train?tab=timer&may_drop=true", json.dumps(settings).encode())
        run = self.last_run()
        self.call(f"frame?run={run['number']}&nth={run['frames'] - 1}")
        self.call(f"curves?run={run['number']}")

    def mebibytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmRSS:")[1].split()[0]) // 1024

    def measure(self, what: str, count: int, work: Callable[[int], object]) -> None:
        times, memory = [], []
        for nth in range(count):
            start = time.perf_counter()
            work(nth)
            times.append(1000 * (time.perf_counter() - start))
            memory.append(self.mebibytes())
        median, slow = statistics.median(times), sorted(times)[count * 95 // 100]
        fifths = [memory[(count - 1) * fifth // 5] for fifth in range(1, 6)]
        print(f"{count} {what}: median {median:.1f} ms, 95th percentile {slow:.1f}; MiB by fifths {fifths}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--program", type=Path, default=Path(__file__).parents[1] / "target/release/mnist-gpu"
    )
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--strokes", type=int, default=10_000)
    parser.add_argument("settings", nargs="*", help="for a slow device, such as epochs=1 limit=2000")
    args = parser.parse_args()
    settings, command = dict(pair.split("=") for pair in args.settings), [args.program.resolve(), "studio"]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--port=0", "--no-open", "--quiet"]
        process = subprocess.Popen([*command, *flags], cwd=folder, stdout=subprocess.PIPE, text=True)
        try:
            studio, picture = Studio(process), seven()
            studio.last_run()
            studio.measure("runs", args.runs, lambda nth: studio.train(settings | {"lr": f"{2000 + nth}e-6"}))
            model = studio.last_run()["id"]
            studio.measure("strokes", args.strokes, lambda _: studio.call(f"read?model={model}", picture))
        finally:
            process.kill()


if __name__ == "__main__":
    main()
