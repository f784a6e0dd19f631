"""Write the .npy files of this directory as NumPy and ml_dtypes save them."""

from pathlib import Path

import ml_dtypes
import numpy as np

HERE = Path(__file__).parent


def main() -> None:
    a = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    b = np.array([[1, -1], [0, 2], [2, 1]], np.float32)
    arrays = {
        "a": a,
        "a_fortran": np.asfortranarray(a),
        "a_big_endian": a.astype(">f4"),
        "a_f16": a.astype(">f2"),
        "a_bf16": a.astype(ml_dtypes.bfloat16),
        "a_e5m2": a.astype(ml_dtypes.float8_e5m2),
        "a_complex": (a - 2j * a).astype(">c8"),
        "a_int16": a.astype(np.int16),
        "b": b,
        "product": a @ b,
        "bias": np.array([10, -20], np.float32),
        "keep": np.array([True, False]),
        "half": np.float32(0.5),
        "empty": np.zeros((0, 3), np.float32),
        "objects": np.array([1, "two"], object),
        "structured": np.zeros(2, [("x", "f4"), ("y", "i4")]),
    }
    for name, array in arrays.items():
        np.save(HERE / f"{name}.npy", array)
    for version in (2, 3):
        with (HERE / f"a_version{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, a, version=(version, 0))
    np.savez(HERE / "archive.npz", a=a)


if __name__ == "__main__":
    main()
