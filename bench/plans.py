"""Prints the plans of every call of the benchmark, on every GPU model. Needs no GPU."""

import torch
from einfuse._execute import rehearsal

from bench.groups import GROUPS, cases_of
from bench.measure import select_precision


def main() -> None:
    for group in GROUPS:
        for case in cases_of(group):
            print(group, case.name)
            select_precision(case)
            inputs = [torch.empty(array.shape(case.extents), dtype=array.dtype) for array in case.arrays]
            with rehearsal(lambda job: print(job.dump_plans(), end="")):
                case.ours(*inputs)()


if __name__ == "__main__":
    main()
