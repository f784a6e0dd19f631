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
        "pipeline/ring.hpp",
        "ptx::mbarrier_wait(slot_, lap_);",
        "",
        COOPERATIVE,
        RACE,
    ),
    Mutant(
        "the producer's barrier wait is dropped",
        "pipeline/ring.hpp",
        "ptx::mbarrier_wait(emptied(slot_), lap_ ^ 1);",
        "",
        COOPERATIVE,
        RACE + r"|arrivals in one phase",
    ),
    Mutant(
        "a read comes before the dependent-launch wait",
        "sm90/product.hpp",
        "ptx::wait_for_earlier_kernels();\n    ptx::release_next_kernel();",
        "ptx::release_next_kernel();",
        COOPERATIVE,
        r"before the wait for earlier kernels",
    ),
    Mutant(
        "an operand's copy comes before the dependent-launch wait",
        "sm90/product.hpp",
        "ptx::wait_for_earlier_kernels();\n          if (issues)",
        "if (issues)",
        COOPERATIVE,
        r"before the wait for earlier kernels",
    ),
    Mutant(
        "the producer waits for the wrong parity",
        "pipeline/ring.hpp",
        "emptied(slot_), lap_ ^ 1)",
        "emptied(slot_), lap_)",
        COOPERATIVE,
        r"deadlock(.|\n)*ring\.hpp",
    ),
    Mutant(
        "the consumers' parity never flips",
        "pipeline/ring.hpp",
        "wait(slot_, lap_)",
        "wait(slot_, 0)",
        COOPERATIVE,
        RACE + r"|deadlock",
    ),
    Mutant(
        "wgmma is told the wrong swizzle",
        "sm90/multiply.hpp",
        "| kSwizzleCode << 30",
        "| (kSwizzleCode + 1) << 30",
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
        "finish/staged_output.hpp",
        " && Map::inside(chunk.room, position)",
        "",
        THREAD_DRAIN,
        r"outside the call's outputs|" + WRONG_RESULT,
    ),
    Mutant(
        "a load lacks its edge mask",
        "tile/inputs.hpp",
        "Map::template inside<Tensor>(region.room, start, step)",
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
        "finish/finisher.hpp",
        "(buffers == 2) ptx::tma_wait_until_read<0>",
        "(buffers == 2) ptx::tma_wait_until_read<1>",
        COOPERATIVE,
        r"a TMA store may still read it",
    ),
    Mutant(
        "the proxy fence is dropped",
        "finish/finisher.hpp",
        "ptx::fence_async_proxy();",
        "",
        COOPERATIVE,
        r"no proxy fence",
    ),
    Mutant(
        "the barrier before a drain is dropped",
        "finish/finisher.hpp",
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
        "ring.close(unfilled);",
        "",
        PING_PONG_CLUSTER,
        r"which has exited",
    ),
    Mutant(
        "an elastic tile stores its whole last chunk",
        "finish/staged_output.hpp",
        "room < Tail::kColumns &&",
        "false &&",
        "Elastic.EveryWidth/0",
        WRONG_RESULT,
    ),
    Mutant(
        "a looped epilogue takes the same sums again",
        "tile/chunks.hpp",
        "bring_to_front(sums, chunk + 1);",
        "bring_to_front(sums, chunk);",
        "Elastic.EpilogueInALoop/0",
        WRONG_RESULT,
    ),
    Mutant(
        "lanes keep the pieces that they read",
        "tile/chunks.hpp",
        "get<kSlot>(inputs).trade(lane);",
        "",
        "Inputs.InPieces/0",
        WRONG_RESULT,
    ),
    Mutant(
        "an unmasked load reads a row that is missing",
        "tile/inputs.hpp",
        " & -i64{stays}",
        "",
        "Inputs.RowsOfWholeTiles/2",
        r"outside the call's views",
    ),
    Mutant(
        "a shifted line lacks the mask of its tail",
        "finish/staged_output.hpp",
        "last, tail < end)",
        "last)",
        "Layouts.OddRowsOfResults/0",
        r"outside the call's outputs|" + WRONG_RESULT,
    ),
    Mutant(
        "a block adds its peers' sums before they arrive",
        "sm90/cluster_sum.hpp",
        "ptx::mbarrier_wait_for_cluster(barrier(words_, group_), 0);",
        "",
        "Elastic.SharedDepth/0",
        RACE + r"|which has exited|" + WRONG_RESULT,
    ),
    Mutant(
        "a counter of arrivals trusts what the workspace held",
        "sm90/stream_sum.hpp",
        "((seen & ~kCountMask) == kTag ? seen & kCountMask : 0)",
        "(seen & kCountMask)",
        "Stream.MostOfAWave/0",
        WRONG_RESULT,
    ),
    Mutant(
        "the last arrival leaves its count behind",
        "sm90/stream_sum.hpp",
        "message_of(0), all_others, 0)",
        "message_of(0), all_others, all_others)",
        "Running.PlanTakesNewDataAndRepeatsItsBits/1",
        WRONG_RESULT + r"|do not follow",
    ),
    Mutant(
        "a later segment keeps its own sums and adds them again",
        "sm90/stream_sum.hpp",
        "keeps ? sum : static_cast<Sum>(-0.0F)",
        "sum",
        "Stream.FewTilesInManySegments/*",
        WRONG_RESULT,
    ),
    Mutant(
        "a second accumulator stays where the instruction left it",
        "sm90/multiply.hpp",
        "moved = slab[i];",
        "",
        "Elastic.SeveralAccumulators/0",
        WRONG_RESULT,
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
        "pipeline/ring.hpp",
        "ptx::fence_async_proxy();",
        ";",
        "Hopper.GathersBothOperands/0",
        r"no proxy fence",
    ),
    Mutant(
        "a later summand reads the first one's operands",
        "pipeline/tma_loader.hpp",
        "++summand;",
        ";",
        "Sums.ShareAnAccumulator/0",
        WRONG_RESULT,
    ),
    Mutant(
        "columns beyond a row's end can be selected",
        "rows/top.hpp",
        "column < room ? key_of(value(i / kHeld, column)) : kLeastKey<i32>",
        "key_of(value(i / kHeld, column))",
        "Selection.TiesAndSpecialValues/0",
        WRONG_RESULT,
    ),
    Mutant(
        "a selection's warps do not wait for each other's reads",
        "map/select.hpp",
        "% (kLanes / 32) * kBytes));\n      ptx::sync_block();",
        "% (kLanes / 32) * kBytes));",
        "Selection.TiesAndSpecialValues/5",
        r"shared memory|are wrong",
    ),
    Mutant(
        "a row's chunks ignore where it starts",
        "map/place.hpp",
        "static_cast<int>(position) * kChunk - overhang",
        "static_cast<int>(position) * kChunk + 0 * overhang",
        "LongRows.ReadOnceAtAnyAlignment/0",
        r"align",
    ),
)
