"""The CCSD energy of water, with PySCF's contractions run by einfuse. It needs `pip install pyscf`."""

from typing import Any
from unittest import mock

import einfuse as ef
import numpy as np
from pyscf import cc, gto, lib, scf

WATER = "O 0 0 0.1173; H 0 0.7572 -0.4692; H 0 -0.7572 -0.4692"


def correlation_energy(field: Any) -> float:
    solver = cc.rccsd.RCCSD(field)
    solver.conv_tol = 1e-10
    return float(solver.kernel()[0])


def main() -> None:
    field = scf.RHF(gto.M(atom=WATER, basis="6-31g", verbose=0)).run()
    expected = correlation_energy(field)

    # PySCF writes its amplitude equations with `lib.einsum`. Some of its operands are slices of files.
    def einsum(spec: str, *operands: Any) -> Any:
        return ef.einsum(spec, *map(np.asarray, operands))

    with mock.patch.object(lib, "einsum", side_effect=einsum) as calls:
        energy = correlation_energy(field)

    np.testing.assert_allclose(energy, expected, rtol=0, atol=1e-10)
    if calls.call_count == 0:
        raise RuntimeError("this version of PySCF does not contract through lib.einsum")
    print(f"einfuse and PySCF agree: {energy:.10f} hartree of correlation, from {calls.call_count} contractions")


if __name__ == "__main__":
    main()
