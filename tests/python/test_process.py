"""Calls beside the other things that a process does: forks, signals, small stacks and its own end."""

import os
import subprocess
import sys
import textwrap
import time

import pytest

PRELUDE = "import os, signal, sys, threading, time\nimport einfuse as ef\nimport numpy as np\n"


def output_of(program: str, **environment: str) -> str:
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=inherited | environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_child_forked_beside_a_busy_thread_can_call() -> None:
    program = """
        def busy():
            for rows in range(2, 10**9):
                ef.gemm(np.ones((rows % 5000, 16), "f"), np.ones((16, rows // 5000 + 8), "f"))

        threading.Thread(target=busy, daemon=True).start()
        failures = 0
        for child in range(200):
            time.sleep(0.001)
            if (process := os.fork()) == 0:
                signal.alarm(5)
                os._exit(int(ef.gemm(np.ones((child + 1, 300), "f"), np.ones((300, 200), "f")).min() != 300))
            failures += os.waitpid(process, 0)[1] != 0
        print(failures)
    """
    assert output_of(program) == "0"


@pytest.mark.parametrize("size", [8, 300, 3000])
def test_python_exits_under_a_daemon_thread(size: int) -> None:
    program = f"""
        def busy(x):
            while True:
                ef.gemm(x, x)

        for _ in range(2):
            threading.Thread(target=busy, args=[np.ones(({size}, {size}), "f")], daemon=True).start()
        time.sleep(0.2)
        print("done")
    """
    for _ in range(3):
        assert output_of(program) == "done"


def test_a_call_may_outlive_the_interpreter() -> None:
    program = """
        import ctypes

        # A call first looks for an interrupt after 50 ms. By then Python has mostly ended, but the process lingers.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(200_000), None)
        x = np.zeros(10**5, "f")
        threading.Thread(target=lambda: ef.einsum("m,n->mn", x, x, epilogue="sum(sin(acc))"), daemon=True).start()
        time.sleep(0.005)
        print("done")
    """
    for _ in range(6):
        assert output_of(program) == "done"


def test_the_deepest_epilogue_runs_on_a_small_stack() -> None:
    program = """
        def work():
            x = expected = np.linspace(0, 1, 6).reshape(2, 3)
            for _ in range(250):
                expected = np.sin(expected)
            print(np.allclose(ef.einsum("mn->mn", x, epilogue="sin(" * 250 + "acc" + ")" * 250), expected))

        threading.stack_size(128 * 1024)
        threading.Thread(target=work).start()
    """
    assert output_of(program) == "True"


@pytest.mark.parametrize(
    "call",
    [
        "ef.einsum('bmk,kn->mnb', rows, x, epilogue='max(acc)')",
        "ef.einsum('m,n->mn', x.ravel(), x[0], epilogue='sum(sin(acc))')",
    ],
)
def test_an_interrupt_ends_a_long_call(call: str) -> None:
    program = f"""
        x = np.zeros((8000, 8000), "f")
        rows = np.broadcast_to(x, (50, 8000, 8000))
        # A shell starts its background jobs with this signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(time.time())
        assert ef.gemm(x[:300] + 1, x[:, :300] + 1).min() == 8000
    """
    started = time.time()
    # Uninterrupted, either call takes over ten times as long.
    assert float(output_of(program, EINFUSE_NUM_THREADS="2")) - started < 5


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "1", "EINFUSE_NUM_THREADS": "70"}, 70),
    ],
)
def test_the_count_of_threads(environment: dict[str, str], threads: int) -> None:
    program = """
        before = len(os.listdir("/proc/self/task"))
        assert ef.gemm(np.ones((100, 256, 64), "f"), np.ones((100, 64, 256), "f")).min() == 64
        print(len(os.listdir("/proc/self/task")) - before + 1)
    """
    assert output_of(program, OPENBLAS_NUM_THREADS="1", **environment) == str(threads)
