// The contract between the planner and the product kernels: what a generated Config declares.
//
// A member that starts with k is a constant. A Size or a Divides member is a type of shared/parameters.hpp, whose value
// may come at run time. src/cuda/plan/kernel/printer.cpp writes these members, and each family's printer its own.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device {

template <class Value>
concept Size = requires(Words words) { Value::get(words); };

template <class Value>
concept Divides = Size<Value> && requires(Words words, u32& number) { Value::take_digit(words, number); };

template <class Items>
concept Listed = requires { Items::kSize; };

/// A tile, and how a block's warpgroups divide it.
template <class Config>
concept TileConfig = Listed<typename Config::Modes> &&   // Of tile/tile_map.hpp: rows, then columns, then batches.
                     Divides<typename Config::Width> &&  // A warpgroup's columns in this launch, at most kColumns.
                     requires {
                       typename Config::Sum;
                       int{Config::kGroupRows};     // The warpgroups that share a tile, above one another,
                       int{Config::kGroupColumns};  // and side by side.
                       int{Config::kSlabs};         // A warpgroup's rows, in units of 64.
                       int{Config::kColumns};       // The columns that it has registers for, in each accumulator.
                       int{Config::kAccumulators};
                       int{Config::kDepth};     // The elements of K in a stage.
                       bool{Config::kElastic};  // Width, the cluster and the stages come at run time.
                     };

/// The order of tiles, for tile/schedule.hpp. A visit is the tiles that one cluster takes at once.
template <class Config>
concept ScheduleConfig =
    Divides<typename Config::ClusterRows> && Divides<typename Config::ClusterColumns> &&
    Divides<typename Config::ClusterDepth> &&  // The blocks of a cluster that split one tile's K range.
    Size<typename Config::Visits> && Size<typename Config::Clusters> && Divides<typename Config::VisitsPerBatch> &&
    Divides<typename Config::VisitsPerBand> && Divides<typename Config::BandRows> &&
    Size<typename Config::WholeBands> && Divides<typename Config::LastBandRows> && Size<typename Config::LastColumn> &&
    Listed<typename Config::RowDigits> && Listed<typename Config::ColumnDigits> &&
    Listed<typename Config::BatchDigits> && Listed<typename Config::DepthDigits> &&
    Size<typename Config::Steps> &&  // The stages that cover K.
    Size<typename Config::StepsPerSplit> && Size<typename Config::StreamedVisits> &&
    Size<typename Config::StreamSteps> && Divides<typename Config::StreamPitch> &&
    Divides<typename Config::StreamShare> && requires {
      typename Config::Groups;         // Of tile/groups.hpp.
      bool{Config::kStreams};          // Whether StreamedVisits can be more than 0.
      bool{Config::kSplitsInCluster};  // Whether ClusterDepth can be more than 1.
      int{Config::kSplitMode};         // The batch mode that counts ranges of K for a later pass to add, or -1.
    };

/// The epilogue and the way out, for finish/finisher.hpp.
template <class Config>
concept FinishConfig = Listed<typename Config::InputAccesses> &&  // Of tile/chunks.hpp, one for each input.
                       Listed<typename Config::OutputLayouts> &&  // Of finish/staged_output.hpp.
                       Listed<typename Config::ResultTypes> &&    // In which the epilogue computes each result.
                       Size<typename Config::StagingOffset> &&    // In shared memory.
                       Size<typename Config::Buffers> &&          // For each warpgroup.
                       requires {
                         typename Config::Graph;  // See epilogue/phases.hpp.
                         typename Config::Rows;   // See rows/reducer.hpp; void if the epilogue is pointwise.
                         int{Config::kChunkSlabs};
                         int{Config::kChunkColumns};
                         int{Config::kBufferBytes};
                         bool{Config::kRagged};  // The problem may end within a warpgroup's columns.
                         bool{Config::kLoadsAhead};
                         bool{Config::kLoopsOverChunks};
                         bool{Config::kStoresByTma};
                       };

/// A quantised operand's scales, for tile/scales.hpp.
template <class Scales>
concept ScaleConfig = Listed<typename Scales::Tables> &&  // The tensors of scales and of any zeros. They count blocks.
                      Listed<typename Scales::Planes> &&  // For each table, where each accumulator's part starts.
                      Listed<typename Scales::Blocks> &&  // For each mode, a block's length.
                      Size<typename Scales::Depth> && requires {
                        int{Scales::kUnit};    // The rows or columns that share an entry.
                        int{Scales::kCount};   // A plane's entries along that side of the tile,
                        int{Scales::kGroups};  // and along the depth.
                        int{Scales::kOffset};
                        int{Scales::kVector};  // Those along the depth that one load takes, maybe of several steps.
                        int{Scales::kBatch};   // The loads from each table that a thread has on their way.
                        bool{Scales::kInPairs};
                      };

/// An operand's place in a stage, for tile/operand.hpp.
template <class Operand>
concept StagedOperand = (kSame<typename Operand::Scales, void> || ScaleConfig<typename Operand::Scales>) && requires {
  typename Operand::Element;
  typename Operand::Format;  // Of tile/formats.hpp, if it is decoded; else void.
  int{Operand::kPacking};    // The codes in an element.
  bool{Operand::kMnMajor};
  int{Operand::kSpan};   // The bytes of a line, which are swizzled.
  int{Operand::kPiece};  // The bytes that the swizzle keeps together.
  int{Operand::kLines};  // In a panel.
  int{Operand::kOffset};
  int{Operand::kBytes};
};

/// One that threads copy, for tile/gather.hpp.
template <class Operand>
concept GatheredOperand = StagedOperand<Operand> && Listed<typename Operand::Extents> &&
                          Listed<typename Operand::Planes> &&  // Where each accumulator's matrix starts.
                          Listed<typename Operand::Axes> && Listed<typename Operand::ThreadAxes> &&
                          Listed<typename Operand::RoundAxes> && requires {
                            typename Operand::Source;
                            typename Operand::Lookup;  // Of tile/lookup.hpp, or void.
                            int{Operand::kRaggedMode};
                            int{Operand::kPlaneBytes};
                            int{Operand::kGatherers};
                            int{Operand::kRounds};
                            int{Operand::kVector};
                            int{Operand::kLineMode};
                            bool{Operand::kCutsVectors};
                          };

/// One for SliceLoader in pipeline/tma_loader.hpp.
template <class Operand>
concept SlicedOperand =
    Size<typename Operand::Slices> && Size<typename Operand::SliceLines> && Size<typename Operand::PlaneBytes> &&
    Size<typename Operand::Pieces> && Size<typename Operand::Bytes> && Size<typename Operand::EdgeStart> &&
    Size<typename Operand::EdgePieces> && Size<typename Operand::EdgeBytes> && Size<typename Operand::LastMap> &&
    Size<typename Operand::EdgeLastMap>;

/// One that a producer loads, for pipeline/. If it is gathered, its lists are empty.
template <class Operand>
concept PipelinedOperand =
    StagedOperand<Operand> && (!Operand::kGathered || GatheredOperand<Operand>) &&
    (!Operand::kSliced || SlicedOperand<Operand>) && Listed<typename Operand::Maps> &&
    Listed<typename Operand::Dimensions> && Listed<typename Operand::Copies> && requires {
      int{Operand::kPlaneMaps};  // The tensor maps of each plane. Those of the next summand's planes follow them.
      bool{Operand::kResident};
    };

template <class Config>
concept ProductConfig = TileConfig<Config> && ScheduleConfig<Config> && FinishConfig<Config>;

template <class Config>
concept AmpereConfig =
    ProductConfig<Config> && GatheredOperand<typename Config::A> && GatheredOperand<typename Config::B> && requires {
      typename Config::template Unit<Config>;  // One of sm80/units.hpp.
      bool{Config::kPromotes};  // The f32 adder, which rounds better than the tensor cores, adds each stage's product.
      int{Config::kStages};
      int{Config::kStageBytes};
    };

template <class Config>
concept HopperConfig =
    ProductConfig<Config> && PipelinedOperand<typename Config::A> && PipelinedOperand<typename Config::B> &&
    Listed<typename Config::InstructionWidths> &&  // The columns of an instruction for each Width, rising.
    Listed<typename Config::AddendStarts> &&       // Along K, where each further product in the sums begins.
    Divides<typename Config::Stages> && Size<typename Config::StageBytes> && Size<typename Config::BarrierOffset> &&
    Size<typename Config::InboxOffset> && Size<typename Config::MessageBytes> &&  // For sm90/cluster_sum.hpp.
    Size<typename Config::Segments> &&  // The address of the workspace of sm90/stream_sum.hpp.
    Size<typename Config::RowRanks> &&  // A bit for each block in the cluster's first row.
    requires {
      Config::kSummation;      // Of sm90/multiply.hpp.
      bool{Config::kInLimbs};  // See LimbWeights there.
      int{Config::kSegmentBytes};
      int{Config::kProducerRegisters};
      int{Config::kConsumerRegisters};
    };

}  // namespace einfuse::device
