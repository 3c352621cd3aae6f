"""Train across hosts that are network namespaces, on a case of ranks_cases.py. It needs root, ip and tc.

`overlap` limits the rate of the links, and prints how much of the sending the backward pass hides.
`recover` kills one of three ranks, resumes on two, and checks that only the steps since the checkpoint are lost.
The namespaces have no link to the machine's own network, and are removed at the end.
"""

import json
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ranks_command import mpirun, parser, result, train

PREFIX: str = f"ebb{os.getpid()}-"


def run(line: str) -> str:
    return subprocess.run(line.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def address(host: int) -> str:
    return f"192.0.2.{host + 1}"  # reserved for documentation and tests


def namespace(host: int) -> str:
    return PREFIX + address(host)


@contextmanager
def hosts(count: int, folder: Path) -> Iterator[None]:
    """Join some namespaces by a bridge, and write the script by which mpirun enters them in place of ssh."""
    (folder / "enter").write_text(f'#!/bin/sh\nhost=$1; shift\nexec ip netns exec "{PREFIX}$host" sh -c "$*"\n')
    (folder / "enter").chmod(0o755)
    with ExitStack() as cleanup:
        for name in [PREFIX + "switch", *map(namespace, range(count))]:
            run(f"ip netns add {name}")
            cleanup.callback(run, f"ip netns delete {name}")
        switch = f"ip -n {PREFIX}switch link"
        run(f"{switch} add name switch up type bridge")
        for host in range(count):
            run(f"{switch} add name port{host} up master switch type veth peer name eth0 netns {namespace(host)}")
            for change in f"address add {address(host)}/24 dev eth0", "link set eth0 up", "link set lo up":
                run(f"ip -n {namespace(host)} {change}")
        yield


def across(count: int, folder: Path, command: list[str]) -> list[str]:
    """Return the command that runs one rank on each host. UCX is held to TCP, or it would notice that they share memory."""
    return ["ip", "netns", "exec", namespace(0), mpirun(), "-launcher", "rsh", "-launcher-exec", str(folder / "enter"), "-localhost", address(0),
            "-hosts", ",".join(map(address, range(count))), "-genv", "UCX_TLS", "tcp,self", "-genv", "UCX_NET_DEVICES", "eth0", "-n", str(count), *command]


def bytes_on_link(host: int) -> int:
    return json.loads(run(f"ip -n {namespace(host)} -json -stats link show eth0"))[0]["stats64"]["tx"]["bytes"]


def overlap(binary: str, case: Path, folder: Path, rates: list[int], steps: int) -> None:
    """Sending is hidden as far as a step on a slow link takes less than a step on a fast one plus the time on the wire."""
    command = across(2, folder, train(binary, case, "--steps", steps))
    print("| Link, Mbit/s | Step, ms | On the wire, ms | Waiting, ms | Hidden |\n|--:|--:|--:|--:|--:|")
    with hosts(2, folder):
        unlimited = result(command)
        print(f"| no limit | {unlimited['median_step_ms']:.0f} | | {unlimited['waited_ms'] / steps:.0f} | |", flush=True)
        for rate in rates:
            for host in range(2):
                run(f"tc -n {namespace(host)} qdisc replace dev eth0 root tbf rate {rate}mbit burst 256kb latency 100ms")
            before, limited = bytes_on_link(0), result(command)
            sent = bytes_on_link(0) - before
            if limited["losses"] != unlimited["losses"] or sent < limited["sent_bytes"]:
                sys.exit(f"the losses changed, or the link carried only {sent} bytes: {limited}")
            wire, step = 8 * sent / steps / rate / 1e3, limited["median_step_ms"]
            print(f"| {rate} | {step:.0f} | {wire:.0f} | {limited['waited_ms'] / steps:.0f} | {1 - (step - unlimited['median_step_ms']) / wire:.0%} |", flush=True)


def steps_in(checkpoint: Path) -> int:
    if not checkpoint.exists():
        return 0
    with checkpoint.open("rb") as file:
        return int(json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))["__metadata__"]["ebb.steps"])


def recover(binary: str, case: Path, folder: Path) -> None:
    checkpoint = folder / "checkpoint.safetensors"
    command = train(binary, case, "--optimizer", "adam", "--lr", 1e-4)
    saving = [*command, "--checkpoint", str(checkpoint), "--checkpoint-every", "200ms"]
    with hosts(3, folder), subprocess.Popen(across(3, folder, [*saving, "--steps", "100000"]), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        try:
            while steps_in(checkpoint) < 3:
                if job.poll() is not None:
                    sys.exit("the job ended by itself")
                time.sleep(0.02)
            victim, = (pid for pid in run(f"ip netns pids {namespace(2)}").split() if Path(f"/proc/{pid}/exe").samefile(binary))
            os.kill(int(victim), signal.SIGKILL)
            killed = time.monotonic()
            status, took = job.wait(60), time.monotonic() - killed
        finally:
            job.terminate()
        kept = steps_in(checkpoint)
        resumed = result(across(2, folder, [*saving, "--steps", str(kept + 3)]))["losses"]
    straight = result([*command, "--steps", str(kept + 3)])["losses"][kept:]
    print(f"the job ended {took:.1f} s after the kill, with a checkpoint of {kept} steps\ntwo ranks went on with {resumed}\none process has        {straight}")
    if status == 0 or not all(abs(a - b) < 1e-4 for a, b in zip(resumed, straight, strict=True)):
        sys.exit("that is wrong")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("case", type=Path)
    options.add_argument("what", choices=["overlap", "recover"])
    options.add_argument("--rates", type=int, nargs="+", default=[1000, 500, 250], help="in Mbit/s")
    options.add_argument("--steps", type=int, default=5)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "overlap":
            overlap(args.binary, args.case.resolve(), Path(folder), args.rates, args.steps)
        else:
            recover(args.binary, args.case.resolve(), Path(folder))


if __name__ == "__main__":
    main()
