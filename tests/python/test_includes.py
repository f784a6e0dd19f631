"""The check that includes point one way can fail."""

import pytest

from scripts.check_includes import faults


@pytest.mark.parametrize(
    ("sources", "fault"),
    [
        ({"src/core/a.hpp": '#include "api/b.hpp"', "src/api/b.hpp": ""}, "src/core may not include src/api/b.hpp"),
        ({"src/api/a.hpp": '#include "api/b.hpp"', "src/api/b.hpp": '#include "api/a.hpp"'}, "include each other"),
        ({"src/api/a.hpp": '#include "../../cli/flags.hpp"'}, "is not a path within"),
        ({"include/einfuse/a.hpp": "#include <cuda.h>"}, "may not include <cuda.h>"),
        ({"device/tile/a.hpp": "#include <vector>"}, "may not include <vector>"),
        ({"src/new/a.hpp": ""}, "missing from LAYERS"),
    ],
)
def test_faults(sources: dict[str, str], fault: str) -> None:
    (found,) = faults(sources)
    assert fault in found
