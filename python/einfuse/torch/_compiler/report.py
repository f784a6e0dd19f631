"""What the back end fused, and why it left the rest."""

import contextlib
import dataclasses
from collections.abc import Iterator


@dataclasses.dataclass(frozen=True)
class Finding:
    """What became of one product, or of several that run as one."""

    #: Their names in the graph, and the module that they come from if PyTorch knows it.
    products: tuple[str, ...]
    module: str
    #: Both are empty if Inductor keeps the product. A loss has no epilogue.
    spec: str = ""
    epilogue: str = ""
    #: The names of the operators that the epilogue stands for, without views.
    steps: tuple[str, ...] = ()
    #: Why Inductor keeps the product, or each step that reads the epilogue's results.
    reasons: tuple[str, ...] = ()

    def __str__(self) -> str:
        place = " and ".join(self.products) + (f" in {self.module}" if self.module else "")
        outcome = f"fused with {', '.join(self.steps) or 'each other'}" if self.spec else "left to Inductor"
        if self.spec and not self.steps and len(self.products) == 1:
            outcome = "taken alone"
        return "\n    ".join([f"{place}: {outcome}", *self.reasons])


class Report(list[Finding]):
    """The findings, in the order in which the graphs were compiled."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


#: A backward graph may be compiled on another thread, so every open report hears every graph.
OPEN_REPORTS: dict[int, Report] = {}


def announce(finding: Finding) -> None:
    for report in list(OPEN_REPORTS.values()):
        report.append(finding)


@contextlib.contextmanager
def compile_report() -> Iterator[Report]:
    """Lists what `torch.compile(..., backend="einfuse")` does with each product that it compiles meanwhile.

    with eft.compile_report() as report:
        compiled(x).sum().backward()
    print(report)
    """
    report = Report()
    OPEN_REPORTS[id(report)] = report
    try:
        yield report
    finally:
        del OPEN_REPORTS[id(report)]
