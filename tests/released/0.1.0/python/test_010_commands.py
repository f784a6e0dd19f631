"""Every command and flag of the command line, with the fields of its reports and its exit statuses."""

import json
import pathlib
import re
import shlex
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from released_010 import CommandLine, assert_close, assert_fields, normal

FLOATS = ["f16", "bf16", "f32", "f64", "e4m3", "e5m2"]
#: A small problem for each command that makes its own inputs, its count of values, and the types that it takes.
PROBLEMS = {
    "gemm 5 7 4": (35, [*FLOATS, "i8", "u8", "c64", "c128"]),
    "softmax --m 5 --n 7 --k 4 --batch-count 2": (70, [*FLOATS, "i8", "u8"]),
    "layernorm --hidden-dim 8 --valid-word-num 5": (160, FLOATS),
    "gett --modeA m,k --modeB k,n --modeC m,n --extents m:5,n:7,k:4": (35, [*FLOATS, "i8", "u8", "c64", "c128"]),
}
CALL_FLAGS = "--precision tf32 --out-dtype f32 --batch-invariant --options swap=0"
A, B, BIAS = normal(5, 4), normal(4, 7), normal(7)


@pytest.fixture
def einfuse(program: pathlib.Path) -> CommandLine:
    for name, array in {"a": A, "b": B, "bias": BIAS}.items():
        np.save(name, array)
    pathlib.Path("epilogue.txt").write_text("# From a file.\ns * acc + bias[n]\n")
    return CommandLine(program)


def spellings(arguments: str) -> list[str]:
    """With `--name value` and with `--name=value`; with `-` and with `_` inside each name."""
    joined = re.sub(r"(--[\w-]+) (?!--)", r"\1=", arguments)
    with_underscores = [
        re.sub(r"(?<=--)[\w-]+", lambda name: name[0].replace("-", "_"), text) for text in (arguments, joined)
    ]
    return list(dict.fromkeys([arguments, joined, *with_underscores]))


def verified(einfuse: CommandLine, arguments: str, values: int) -> dict[str, Any]:
    for spelling in spellings(f"{arguments} --device cpu"):
        report = einfuse.report(spelling)
        assert report["passed"] is True and report["device"] == "cpu"
        assert (report["values"], report["values_checked"], report["values_wrong"]) == (values, values, 0)
    return report


def test_help_and_version(einfuse: CommandLine) -> None:
    assert einfuse.report("info")["version"] in einfuse.text("--version")
    for command in ("gemm", "softmax", "layernorm", "gett", "run", "explain", "prepare", "tune", "cache", "info"):
        for flag in ("--help", "-h"):
            assert command in einfuse.text(flag)
            assert "--json" in einfuse.text(f"{command} {flag}")


@pytest.mark.parametrize("problem", PROBLEMS)
def test_flags_of_all_four(einfuse: CommandLine, problem: str) -> None:
    values, types = PROBLEMS[problem]
    flags = f"--dtype f32 --seed 7 --iterations 2 --verify true --tolerance 0.01 {CALL_FLAGS}"
    report = verified(einfuse, f"{problem} {flags}", values)
    assert_fields(report, plan=list, planning_seconds=float, largest_error=float)
    assert report["milliseconds_per_iteration"] > 0 and report["gflop_per_second"] > 0
    for name in types:
        report = einfuse.report(f"{problem} --dtype {name} --device cpu --iterations 0")
        assert (report["dtype"], report["passed"]) == (name, True)
        assert "milliseconds_per_iteration" not in report
    for precision in ("highest", "fast"):
        assert einfuse.report(f"{problem} --precision {precision} --device cpu")["passed"] is True
    assert "passed" not in einfuse.report(f"{problem} --verify=false --device cpu")
    assert einfuse.text(f"{problem} --device cpu")


def test_gemm(einfuse: CommandLine) -> None:
    report = verified(einfuse, "gemm 5 7 4", 35)
    assert (report["problem"], report["dtype"]) == ("5x7x4", "f32")
    assert (report["precision"], report["activation"]) == ("tf32", "hardswish")
    flags = "--activation gelu --alpha -0.5 --beta 2 --bias --layout-a column --layout-b column --layout-c column"
    report = verified(einfuse, f"gemm --m 3 --n 9 --k 6 {flags}", 27)
    assert (report["problem"], report["activation"]) == ("3x9x6", "gelu")
    verified(einfuse, "gemm 5 7 4 --activation none --layout-a row --layout-b row --layout-c row", 35)
    assert verified(einfuse, "gemm 2 3", 6)["problem"] == "2x3x1024"
    assert verified(einfuse, "gemm --k 2 --m 1", 1024)["problem"] == "1x1024x2"


def test_softmax(einfuse: CommandLine) -> None:
    report = verified(einfuse, "softmax", 16 * 16 * 24)
    assert (report["problem"], report["batches"], report["dtype"]) == ("16x24x64", 16, "f16")
    verified(einfuse, "softmax --m 3 --n 9 --k 8 --batch-count 2 --alpha 0.5 --beta 1 --all-results", 6 * (2 * 9 + 2))


def test_layernorm(einfuse: CommandLine) -> None:
    report = verified(einfuse, "layernorm --hidden-dim 8 --valid-word-num 5 --layout column", 5 * 32)
    assert (report["first_product"], report["second_product"], report["dtype"]) == ("5x8x8", "5x32x8", "f16")
    verified(einfuse, "layernorm --hidden-dim 8 --valid-word-num 5 --layout row --all-results", 5 * (32 + 2 * 8 + 2))


def test_gett(einfuse: CommandLine) -> None:
    modes = "--modeA m,k,l --modeB k,n,l --modeC m,n,l"
    report = verified(einfuse, f"gett {modes} --extents m:5,n:7,k:4 --alpha 2 --beta -1", 35)
    assert (report["einsum"], report["dtype"]) == ("lkm,lnk->lnm", "f16")


def test_exit_statuses(einfuse: CommandLine) -> None:
    wrong = einfuse.run("gemm 32 32 256 --tolerance 0 --device cpu --json")
    report = json.loads(wrong.stdout)
    assert (wrong.returncode, report["passed"]) == (1, False)
    assert report["values_wrong"] > 0 and report["first_wrong"]
    for arguments in ("", "no-such-command", "gemm --no-such-flag", "gemm --dtype none", "cache no-such-action"):
        assert einfuse.refusal(arguments) == 2
    assert einfuse.refusal("run mk,nk a.npy b.npy -o y.npy --json") == 2
    assert einfuse.refusal("run mk,kn a.npy missing.npy -o y.npy") == 2
    assert einfuse.refusal("gemm 5 7 4 --device cuda:99") == 3


def test_run(einfuse: CommandLine) -> None:
    flags = "--epilogue-file epilogue.txt --input s=0.5 --input bias=bias.npy --output y.npy --force --device cpu"
    for spelling in spellings(f"run mk,kn->mn a.npy b.npy {flags} {CALL_FLAGS}"):
        np.save("y.npy", np.zeros(1))
        report = einfuse.report(spelling)
        assert_close(np.load("y.npy"), A @ B / 2 + BIAS, 1e-5)
        assert report["device"] == "cpu"
        assert [(row["file"], row["array"]) for row in report["results"]] == [("y.npy", "f32:5x7")]
    assert einfuse.refusal("run mk,kn a.npy b.npy -o y.npy") == 2

    epilogue = "'where(on, n * acc, low), z * sum(acc, n)'"
    inputs = "-i on=true -i n=3 -i low=-inf -i z=1+2j"
    for flag, first, second in [("-e", "first", "second.out"), ("--epilogue", "first.bin", "second.npy")]:
        outputs = f"--out-dtype f32,c128 -o {first} -o {second}"
        assert einfuse.text(f"run mk,kn a.npy b.npy {flag} {epilogue} {inputs} {outputs} --device cpu")
        assert_close((np.load(first), np.load(second)), (3 * A @ B, (1 + 2j) * (A @ B).sum(1)), 1e-5)
        assert (np.load(first).dtype, np.load(second).dtype) == (np.float32, np.complex128)


def test_the_files_that_run_reads(einfuse: CommandLine) -> None:
    whole = np.array([[1, 0, 1], [0, 1, 1]])
    np.save("ones.npy", np.ones((2, 3)))
    for dtype in ("?", "i1", "u1", "i4", "i8", "f2", "f4", ">f4", "f8", "c8", "c16"):
        np.save("c.npy", np.asfortranarray(whole.astype(dtype)))
        einfuse.text("run mn->mn ones.npy -e 'acc * c[m,n]' -i c=c.npy -o y.npy --force --device cpu")
        assert_close(np.load("y.npy"), whole)
    np.save("raw.npy", whole.astype(ml_dtypes.bfloat16))
    einfuse.text("run mk,nk raw.npy:bf16 raw.npy:bf16 -o y.npy --force --device cpu")
    assert_close(np.load("y.npy").view(ml_dtypes.bfloat16).astype(float), whole @ whole.T)


def test_explain(einfuse: CommandLine) -> None:
    call = "mk,nk->mn f16:512x256/1,512 f16:384x256 --epilogue-file epilogue.txt --input s=f32: --input bias=f16:384"
    for spelling in spellings(f"explain {call} --gpu h100 {CALL_FLAGS}"):
        report = einfuse.report(spelling)
        assert_fields(report, device=str, plan=list, workspace_bytes=int)
        assert report["results"] == ["f32:512x384"] and report["plan"]
    for flag in ("-e", "--epilogue"):
        report = einfuse.report(f"explain mk,kn a.npy b.npy {flag} 's * acc, sum(acc, n)' -i s=2 --device cpu")
        assert (report["device"], report["results"]) == ("cpu", ["f64:5x7", "f64:5"])


@pytest.mark.parametrize("model", "a100 a10 rtx3090 l4 l40s rtx4090 h100 h100-pcie h200 b200 rtx5090".split())
def test_gpu_models(einfuse: CommandLine, model: str) -> None:
    assert einfuse.report(f"explain mk,nk bf16:512x256 bf16:384x256 --gpu {model}")["plan"]


def test_prepare_and_cache(einfuse: CommandLine) -> None:
    ranges = "--range M=64..128:64,256 --range N=16..16"
    inputs = "--input s=0.5 --input bias=f32:N"
    call = f"prepare mn->mn f32:MxN --epilogue-file epilogue.txt {inputs} {ranges} --gpu a100 {CALL_FLAGS}"
    first = einfuse.report(call)
    assert_fields(first, device=str)
    assert first["problems"] == 3 and first["compiled"] == first["kernels"] > 0
    assert pathlib.Path(first["directory"]).samefile("cache")
    for spelling in spellings(call):
        assert einfuse.report(spelling)["compiled"] == 0
    for flag in ("-e", "--epilogue"):
        text = shlex.quote(pathlib.Path("epilogue.txt").read_text())
        other = call.replace("--epilogue-file epilogue.txt", f"{flag} {text}").replace("--input", "-i")
        assert einfuse.report(other)["compiled"] == 0
    assert einfuse.refusal("prepare m->m f32:8 --device cpu") == 2

    for action in ("", "size", "list"):
        report = einfuse.report(f"cache {action}")
        assert report["directory"] == first["directory"]
        assert report["entries"] == first["kernels"] and 0 < report["bytes"] < report["limit_bytes"]
    assert len(report["kernels"]) == report["entries"]
    for kernel in report["kernels"]:
        assert kernel["usable"] is True and "NVRTC" in kernel["compiler"]
        assert pathlib.Path("cache", kernel["file"]).stat().st_size == kernel["bytes"]
    cleared = einfuse.report("cache clear")
    assert (cleared["removed"], cleared["directory"]) == (first["kernels"], first["directory"])
    assert einfuse.report("cache")["entries"] == 0


def test_info(einfuse: CommandLine) -> None:
    report = einfuse.report("info")
    assert_fields(report, version=str, gpus=list, driver=str, compiler=str, compiling_allowed=bool, cache_directory=str)
    assert report["default_device"] == ("cuda:0" if report["gpus"] else "cpu")
    for gpu in report["gpus"][:1]:
        assert_fields(gpu, device=str, name=str, capability=str, multiprocessors=int)


@pytest.mark.gpu
def test_devices(einfuse: CommandLine) -> None:
    has_gpu = bool(einfuse.report("info")["gpus"])
    assert einfuse.report("gemm 5 7 4")["device"].startswith("cuda:0" if has_gpu else "cpu")
    for device in ("cuda", "cuda:0"):
        if has_gpu:
            report = einfuse.report(f"gemm 5 7 4 --device {device}")
            assert report["passed"] is True and report["device"].startswith("cuda:0")
        else:
            assert einfuse.refusal(f"gemm 5 7 4 --device {device}") == 3


@pytest.mark.gpu
def test_tune(einfuse: CommandLine) -> None:
    has_gpu = bool(einfuse.report("info")["gpus"])
    call = "tune mk,nk->mn bf16:48x256 bf16:128x256"
    flags = "--epilogue-file epilogue.txt --input s=2.0 --input bias=bf16:128 --precision tf32 --out-dtype f32"
    tune = f"{call} {flags} --candidates 2 --device cuda"
    assert einfuse.refusal(f"{call} --device cpu") == 2
    # Bad usage gives 2, so 3 shows that every flag was understood before the missing GPU was noticed.
    others = [f"{call} {flag} 's * acc' -i s=2 --device cuda" for flag in ("-e", "--epilogue")]
    for spelling in [*spellings(f"{tune} --dry-run"), *others]:
        assert einfuse.refusal(spelling.replace("cuda", "cuda:99")) == 3
    assert all(flag in einfuse.text("tune --help") for flag in ("--batch-invariant", "--options"))
    if not has_gpu:
        return

    assert einfuse.refusal(f"{tune} --batch-invariant") == einfuse.refusal(f"{tune} --options swap=0") == 2
    assert einfuse.report(f"{tune} --dry-run")["stored"] is False
    assert not pathlib.Path("cache/tuning.txt").exists()
    report = einfuse.report(tune)
    assert_fields(report, device=str, plan=list, untuned_microseconds=float, tuned_microseconds=float, stored=bool)
    assert 1 <= len(report["candidates"]) <= 2
    assert_fields(report["candidates"][0], microseconds=float, options=str)
    assert not report["stored"] or pathlib.Path(report["file"]).samefile("cache/tuning.txt")
