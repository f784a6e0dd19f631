"""A program outside the project that uses the installed Python package."""

import pathlib
import sys

import einfuse as ef
import numpy as np

x = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
w = np.array([[1, -1, 2]], dtype=np.float32)
assert ef.einsum("mk,nk->mn", x, w, epilogue="relu(acc - shift)", shift=7.0).tolist() == [[0], [4]]

bundled = ["openblas"]
if "--cuda" in sys.argv:
    bundled.append("nvrtc")
    precompiler = ef.Precompiler("h100")
    precompiler.add(ef.linear, x, w)
    assert precompiler.compile() > 0

assert pathlib.Path(ef.__file__).is_relative_to(sys.prefix), ef.__file__
mapped = {line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines()}
for library in bundled:
    paths = [path for path in map(pathlib.Path, mapped) if library in path.name]
    assert paths and all(path.is_relative_to(pathlib.Path(sys.prefix).resolve()) for path in paths), (library, paths)
