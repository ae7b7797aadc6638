"""Run test programs, a few at a time, and end with "N passed, N failed, N skipped".

As with env(1), a word NAME=VALUE sets a variable for the programs after it.

A program appends a line for each of its tests to the file named by SPACE_TEST_RESULTS: "passed",
"skipped" or "failed WHICH". It also fails if it crashes, overruns, runs no test, or leaves a
sanitizer's report.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
RUNNING = set()


def stop(process):
    """SIGTERM comes first, because Check passes it on to the running test's own group."""
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)


def execute(command, env, timeout, output):
    """Return what went wrong, or None."""
    try:
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        return f"cannot start: {error.strerror}"
    RUNNING.add(process)
    try:
        status = process.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"still running after {timeout} s"
    finally:
        RUNNING.discard(process)
        if process.returncode is None:
            stop(process)
    if status < 0:
        return f"killed by signal {-status}"
    return f"exit status {status}" if status else None


def run_tests(program, env, scratch, args, output):
    results = scratch / "results"
    results.touch()
    command = [program.resolve()]
    if program.suffix == ".py":
        command = [sys.executable, "-B", SUPPORT / "unit.py", program]
    fault = execute(command, env | {"SPACE_TEST_RESULTS": str(results)}, args.timeout, output)
    lines = results.read_text(errors="replace").splitlines()
    explained = fault == "exit status 1" and any(line.startswith("failed") for line in lines)
    if fault and not explained:
        lines.append(f"failed {fault}")
    return lines or ["failed ran no test"]


def run_fuzzer(program, env, scratch, args, output):
    # A fixed seed repeats a run only if the corpus starts the same too.
    corpus = scratch / "corpus" if args.fuzz_seed else program.with_suffix(".corpus")
    corpus.mkdir(exist_ok=True)
    seeds = SUPPORT.parent / "fuzz" / "seeds" / program.name
    command = [
        program.resolve(),
        f"-max_total_time={args.fuzz}",
        f"-seed={args.fuzz_seed}",
        "-timeout=30",
        f"-artifact_prefix={program}-",
        corpus,
        *([seeds] if seeds.is_dir() else []),
    ]
    with open(scratch / "log", "w+", errors="replace") as log:
        fault = execute(command, env, args.fuzz + args.timeout, log)
        log.seek(0)
        print("".join(log.readlines()[-100 if fault else -1 :]), end="", file=output, flush=True)
    return [f"failed {fault}" if fault else "passed"]


def take_reports(folder):
    """A detached worker has no exit status that a test could see, only these files."""
    lines = []
    for report in sorted(folder.iterdir()):
        print(report.read_text(errors="replace"))
        report.unlink()
        lines.append(f"failed sanitizer {report.name}")
    return lines


def environment(reports):
    # A test that runs make must not join the make that runs the tests.
    env = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    if reports:
        reports.mkdir(parents=True, exist_ok=True)
        reports.chmod(0o1777)  # some tests run as another user
        for old in reports.iterdir():
            old.unlink()
        for name in "ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS":
            env[name] = f"log_path='{reports.resolve()}/report':{env.get(name, '')}"
        env["UBSAN_OPTIONS"] += ":print_stacktrace=1"
    return env


def count(lines, outcome):
    return sum(line.partition(" ")[0] == outcome for line in lines)


def run_program(program, env, args):
    """Return its results and its output, which is held back so that programs do not interleave."""
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+", errors="replace") as output,
    ):
        run = run_fuzzer if args.fuzz else run_tests
        results = run(program, env, Path(scratch), args, output)
        output.seek(0)
        engine = env.get("SPACE_TEST_ENGINE")
        name = f"{program} on {engine}" if engine else program
        return name, results, output.read(), time.monotonic() - started


def jobs(words, env):
    for word in words:
        name, is_setting, value = word.partition("=")
        if is_setting:
            env = {k: v for k, v in (env | {name: value}).items() if v}
        else:
            yield Path(word), env


def run_all(env, args):
    """Engines run side by side, since VMs keep the processors busy and containers the disk."""
    pools = defaultdict(lambda: ThreadPoolExecutor(args.jobs))
    try:
        runs = [
            pools[own.get("SPACE_TEST_ENGINE")].submit(run_program, program, own, args)
            for program, own in jobs(args.programs, env)
        ]
        yield from (run.result() for run in as_completed(runs))
    finally:
        for pool in pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        for process in list(RUNNING):
            stop(process)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--timeout", type=int, default=1200, help="seconds for each program")
    parser.add_argument("--reports", type=Path, help="the folder for sanitizers' reports")
    parser.add_argument("--tally", type=Path, help="a file that adds up several runs")
    parser.add_argument("--fuzz", type=int, metavar="SECONDS", help="these are libFuzzer targets")
    parser.add_argument("--fuzz-seed", type=int, default=0, help="0 is random, and keeps a corpus")
    parser.add_argument("--jobs", type=int, default=1, help="programs at once, for each engine")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    env = environment(args.reports)
    lines = args.tally.read_text().splitlines() if args.tally and args.tally.exists() else []
    with contextlib.closing(run_all(env, args)) as finished:
        for name, results, output, seconds in finished:
            verdict = "FAILED" if count(results, "failed") else "ok"
            print(f"{output}== {name}: {verdict}, {seconds:.1f} s")
            lines += [line.replace("failed ", f"failed {name}: ", 1) for line in results]
    lines += take_reports(args.reports) if args.reports else []

    if args.tally:
        args.tally.write_text("".join(f"{line}\n" for line in lines))
    for line in lines:
        if line.startswith("failed"):
            print(line)
    print(", ".join(f"{count(lines, word)} {word}" for word in ("passed", "failed", "skipped")))
    return 1 if count(lines, "failed") else 0


if __name__ == "__main__":
    sys.exit(main())
