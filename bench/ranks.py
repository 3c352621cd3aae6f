"""Print what several ranks gain and cost on a case of ranks_cases.py: time beside PyTorch's DDP on gloo, and memory.

Every rank has one thread. The sides take turns, and the best round of each counts.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ranks_command import Result, on_ranks, parser, result, train

MIB: int = 1 << 20


def ddp_rank(name: str, rank: int, ranks: int, steps: int, store: str) -> None:
    import torch

    import ranks_cases

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    model, x, labels = ranks_cases.build(name)
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer, times = torch.optim.SGD(model.parameters(), ranks_cases.RATE), []
    for _ in range(steps):
        began = time.perf_counter()
        loss = ranks_cases.step(model, optimizer, x.chunk(ranks)[rank], labels.chunk(ranks)[rank])
        times.append(1e3 * (time.perf_counter() - began))
    mean = torch.tensor(loss / ranks)
    torch.distributed.all_reduce(mean)
    print(json.dumps({"median_step_ms": statistics.median(times), "losses": [mean.item()]}), flush=True)
    os._exit(0)  # gloo's threads can abort an orderly exit


def ddp(name: str, ranks: int, steps: int) -> Result:
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        commands = [[sys.executable, __file__, "--ddp", name, str(rank), str(ranks), str(steps), f"{folder}/store"] for rank in range(ranks)]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
        return json.loads([process.communicate()[0] for process in processes][0].splitlines()[-1])  # gloo prints there too


def speed(binary: str, case: Path, steps: int, rounds: int) -> None:
    command = train(binary, case, "--steps", steps)
    sides: dict[str, Callable[[], Result]] = {
        "ebb, 1 rank": lambda: result(command),
        "ebb, 2 ranks": lambda: result(on_ranks(2, command)),
        "PyTorch DDP on gloo, 2 ranks": lambda: ddp(case.name, 2, steps),
    }
    runs = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    last_losses = [run["losses"][-1] for run in runs[0].values()]
    if max(last_losses) - min(last_losses) > 1e-4:
        sys.exit(f"the last losses differ: {last_losses}")
    best = {name: min(run[name]["median_step_ms"] for run in runs) for name in sides}
    print("| | Step, ms | ebb on 2 ranks / this |\n|---|--:|--:|")
    for name, ms in best.items():
        print(f"| {name} | {ms:.0f} | {best['ebb, 2 ranks'] / ms:.2f} |")


def memory(binary: str, case: Path) -> None:
    """Run Adam in the least budget, where what the process holds beyond its peak is plain to see."""
    command = train(binary, case, "--steps", 2, "--optimizer", "adam")
    print("| Ranks | Adam's state, MiB | Of one process's | Least budget, MiB | Resident beyond it, MiB | Sent in a step, MiB |\n|--:|--:|--:|--:|--:|--:|")
    whole = 0
    for ranks in 1, 2, 4:
        least = result(on_ranks(ranks, [*command, "--dry-run"]))["min_budget_bytes"]
        run = result(on_ranks(ranks, [*command, "--budget", str(least)]))
        state = run["optimizer_state_bytes"]
        whole = whole or state
        beyond, sent = run["peak_resident_bytes"] - least, run.get("sent_bytes", 0) / 2
        print(f"| {ranks} | {state / MIB:.1f} | {state / whole:.3f} | {least / MIB:.1f} | {beyond / MIB:.1f} | {sent / MIB:.1f} |", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--ddp"]:
        ddp_rank(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]), sys.argv[6])
        return
    options = parser(__doc__)
    options.add_argument("case", type=Path)
    options.add_argument("what", choices=["speed", "memory"])
    options.add_argument("--steps", type=int, default=5)
    options.add_argument("--rounds", type=int, default=2)
    args = options.parse_args()
    if args.what == "speed":
        speed(args.binary, args.case, args.steps, args.rounds)
    else:
        memory(args.binary, args.case)


if __name__ == "__main__":
    main()
