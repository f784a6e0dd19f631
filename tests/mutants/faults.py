"""The faults that run.py plants in device/, one at a time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str  # Within device/.
    original: str  # Occurs exactly once in the file.
    faulty: str
    tests: str  # A GoogleTest filter, without the back end's name.
    symptom: str  # A regular expression that the failure's text must match.


COOPERATIVE = "Hopper.Configurations/0"
THREAD_DRAIN = "Hopper.Configurations/1"
PING_PONG_CLUSTER = "Hopper.Configurations/4"
AMPERE = "Ampere.Configurations/0"
WRONG_RESULT = r"are wrong"
RACE = r"while a copy into it is in flight|may still read it"

MUTANTS = (
    Mutant(
        "the consumers' barrier wait is dropped",
        "sm90/ring.hpp",
        "ptx::mbarrier_wait(filled(slot_), lap_);",
        "",
        COOPERATIVE,
        RACE,
    ),
    Mutant(
        "the producer's barrier wait is dropped",
        "sm90/ring.hpp",
        "ptx::mbarrier_wait(emptied(slot_), lap_ ^ 1);",
        "",
        COOPERATIVE,
        RACE + r"|arrivals in one phase",
    ),
    Mutant(
        "a read comes before the dependent-launch wait",
        "sm90/product.hpp",
        "ptx::wait_for_earlier_kernels();",
        "if (warpgroup == 0) ptx::wait_for_earlier_kernels();",
        COOPERATIVE,
        r"before the wait for earlier kernels",
    ),
    Mutant(
        "the producer waits for the wrong parity",
        "sm90/ring.hpp",
        "emptied(slot_), lap_ ^ 1)",
        "emptied(slot_), lap_)",
        COOPERATIVE,
        r"deadlock(.|\n)*ring\.hpp",
    ),
    Mutant(
        "the consumers' parity never flips",
        "sm90/ring.hpp",
        "filled(slot_), lap_)",
        "filled(slot_), 0)",
        COOPERATIVE,
        RACE + r"|deadlock",
    ),
    Mutant(
        "wgmma is told the wrong swizzle",
        "sm90/multiply.hpp",
        "Operand::kSpan == 128 ? 1",
        "Operand::kSpan == 128 ? 2",
        COOPERATIVE,
        WRONG_RESULT,
    ),
    Mutant(
        "results are staged with the wrong swizzle",
        "tile/shared_layout.hpp",
        "offset / (128 / kPieceBytes) &",
        "offset / (256 / kPieceBytes) &",
        COOPERATIVE,
        WRONG_RESULT,
    ),
    Mutant(
        "a store lacks its edge mask",
        "tile/staged_output.hpp",
        " && Map::inside(chunk.room, position)",
        "",
        THREAD_DRAIN,
        r"outside the call's outputs|" + WRONG_RESULT,
    ),
    Mutant(
        "a load lacks its edge mask",
        "tile/inputs.hpp",
        "Map::template inside<Tensor>(part.room, start, step)",
        "true",
        COOPERATIVE,
        r"outside the call's views",
    ),
    Mutant(
        "a stage is released early",
        "sm90/multiply.hpp",
        "ptx::wgmma_wait<1>();",
        "ptx::wgmma_wait<2>();",
        COOPERATIVE,
        r"a wgmma may still read it",
    ),
    Mutant(
        "a staging buffer is reused before its store is read",
        "tile/finisher.hpp",
        "tma_wait_until_read<Config::kBuffers - 2>",
        "tma_wait_until_read<Config::kBuffers - 1>",
        COOPERATIVE,
        r"a TMA store may still read it",
    ),
    Mutant(
        "the proxy fence is dropped",
        "tile/finisher.hpp",
        "ptx::fence_async_proxy();",
        "",
        COOPERATIVE,
        r"no proxy fence",
    ),
    Mutant(
        "the barrier before a drain is dropped",
        "tile/finisher.hpp",
        "ptx::sync_named<Lane::kWarpgroupThreads>(barrier_);",
        "",
        THREAD_DRAIN,
        WRONG_RESULT,
    ),
    Mutant(
        "a block exits before its stores are read",
        "sm90/product.hpp",
        "finisher.close();",
        "",
        COOPERATIVE,
        r"exits before its TMA stores",
    ),
    Mutant(
        "a block exits before its peer's last arrival",
        "sm90/product.hpp",
        "ring.close();",
        "",
        PING_PONG_CLUSTER,
        r"which has exited",
    ),
    Mutant(
        "the Ampere kernel reads a stage one group of copies early",
        "sm80/feeder.hpp",
        "Config::kStages - 2>",
        "Config::kStages - 1>",
        AMPERE,
        RACE,
    ),
    Mutant(
        "the gather copies the padding after a line",
        "tile/gather.hpp",
        "Operand::kCutsVectors ?",
        "false ?",
        AMPERE,
        r"outside the call",
    ),
    Mutant(
        "wgmma reads a gathered stage with no proxy fence",
        "sm90/ring.hpp",
        "ptx::fence_async_proxy();",
        ";",
        "Hopper.GathersBothOperands/0",
        r"no proxy fence",
    ),
)
