"""A quantum Fourier transform, simulated gate by gate and then as one tensor network.

A state of n qubits is an array with n dimensions of extent 2. The same calls take CuPy or PyTorch arrays on a GPU.
"""

from typing import Any

import einfuse as ef
import numpy as np
from numpy.typing import NDArray

QUBITS = 16
#: A gate's dimensions are those of its qubits after it, and then before it.
Gate = tuple[NDArray[Any], list[int]]


def fourier_gates() -> list[Gate]:
    gates: list[Gate] = []
    for target in range(QUBITS):
        gates.append((np.array([[1, 1], [1, -1]]) / np.sqrt(2), [target]))
        for control in range(target + 1, QUBITS):
            phase = np.exp(1j * np.pi / 2 ** (control - target))
            gates.append((np.diag([1, 1, 1, phase]).reshape(2, 2, 2, 2), [target, control]))
    return gates


def gate_by_gate(state: NDArray[Any], gates: list[Gate]) -> NDArray[Any]:
    """Each gate is one pass over the state, from one array into the other."""
    state, spare = state.copy(), np.empty_like(state)
    for gate, qubits in gates:
        labels = list(range(QUBITS))
        after = [label + QUBITS if label in qubits else label for label in labels]
        ef.einsum(state, labels, gate, [qubit + QUBITS for qubit in qubits] + qubits, after, out=spare)
        state, spare = spare, state
    return state


def as_one_network(state: NDArray[Any], gates: list[Gate]) -> Any:
    """Every wire between two gates has a label, and the library chooses the order of the products."""
    wires = list(range(QUBITS))
    arguments: list[Any] = [state, list(wires)]
    for gate, qubits in gates:
        before = [wires[qubit] for qubit in qubits]
        for qubit in qubits:
            wires[qubit] = max(wires) + 1
        arguments += [gate, [wires[qubit] for qubit in qubits] + before]
    return ef.einsum(*arguments, wires)


def main() -> None:
    generator = np.random.default_rng(0)
    state = generator.standard_normal([2] * QUBITS) + 1j * generator.standard_normal([2] * QUBITS)
    state /= np.linalg.norm(state)
    gates = fourier_gates()

    # The circuit leaves the qubits in reverse order.
    expected = np.fft.ifft(state.ravel(), norm="ortho").reshape(state.shape).T
    for result in gate_by_gate(state, gates), as_one_network(state, gates):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-14)
    overlap = ef.einsum("k,k->", ef.conj(expected.ravel()), result.ravel())
    print(f"einfuse and NumPy's FFT agree after {len(gates)} gates: the overlap is {abs(overlap):.12f}")


if __name__ == "__main__":
    main()
