"""A program outside the project that uses the installed Python package."""

import pathlib
import sys

import einfuse as ef
import numpy as np

x = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
w = np.array([[1, -1, 2]], dtype=np.float32)
assert ef.einsum("mk,nk->mn", x, w, epilogue="relu(acc - shift)", shift=7.0).tolist() == [[0], [4]]

assert pathlib.Path(ef.__file__).is_relative_to(sys.prefix), ef.__file__
mapped = {line.split()[-1] for line in pathlib.Path("/proc/self/maps").read_text().splitlines()}
blas = {path for path in mapped if "openblas" in pathlib.Path(path).name}
assert all(pathlib.Path(path).is_relative_to(pathlib.Path(sys.prefix).resolve()) for path in blas), blas
