// Writes one Problem from loads, a sum of products, graph nodes and stores.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "einfuse/view.hpp"
#include "epilogue/builder.hpp"
#include "epilogue/lowering.hpp"
#include "problem/problem.hpp"
#include "problem/spec.hpp"

namespace einfuse {

/// What an array of integers selects.
struct Selector {
  Mark mark = Mark::kOneHot;
  ModeSet domain = 0;      ///< The modes that decide the selected position: an index's, or the rows of segments.
  ModeSet mode = 0;        ///< That of the position. It is none if that dimension broadcasts.
  std::int64_t count = 0;  ///< Of the positions.
  int flat_mode = 0;       ///< A spare mode, as long as the whole domain.
};

/// A real or complex array over the modes of a Problem.
struct Array {
  Tensor tensor;               ///< Of the real parts.
  ModeSet modes = 0;           ///< Those that it has, even with stride 0.
  bool is_complex = false;     ///< Each imaginary part follows its real one.
  bool is_conjugated = false;  ///< It stands for the conjugates of the numbers in memory.
  /// Of a stack, the buffer at each position along `stack_mode`. It can only be read with that mode unrolled.
  std::vector<int> members{};
  int stack_mode = 0;
  std::optional<Selector> selector{};  ///< With one, the tensor holds its integers.
  std::optional<Lookup> lookup{};      ///< With one, only a product can read it.
  std::optional<Coding> coding{};      ///< Likewise.
};

/// A normalised view whose dimensions have these modes. A mode that occurs twice walks the diagonal.
Array array_of(int buffer, const ConstView& view, std::span<const int> dimensions,
               std::span<const std::int64_t> extents);

/// A new dense array in the workspace. The last of the modes is the fastest. `what` names it in an error.
Array temporary_array(Buffers& buffers, DType type, const std::vector<int>& modes,
                      std::span<const std::int64_t> extents, const std::string& what);

/// The part at the unrolled positions, which lacks their modes.
Array moved_to(Array array, const epilogue::Positions& positions);

/// Holds where a one-hot's index is the position along its mode; or if `is_range`, where it selects any.
struct Mask {
  Array index;
  bool is_range = false;
};

/// The product of no, one or two factors, summed over their modes that are not kept.
/// With no factor it is 0. A sum of type bool says whether any term is true.
struct Sum {
  std::vector<Array> factors{};
  ModeSet kept = 0;
  DType operand_type = DType::kF32;
  DType sum_type = DType::kF32;
  std::vector<Addend> addends{};
  std::optional<Array> earlier{};  ///< It is added, and holds the summands that are no addends, in `sum_type`.
  std::optional<Groups> groups{};  ///< For two factors.
  std::vector<Mask> masks{};       ///< Terms count only where all hold. With two factors, their modes are kept ones.

  [[nodiscard]] bool is_routed() const {
    return groups || !masks.empty() ||
           std::ranges::any_of(factors, [](const Array& x) { return x.lookup.has_value(); });
  }
};

class ProblemWriter {
 public:
  /// `blank` has the extents, names and settings. The Problem leaves out the modes that it does not use.
  explicit ProblemWriter(Problem blank) : problem_(std::move(blank)) {}

  [[nodiscard]] GraphBuilder& builder() { return builder_; }

  Parts load(const Array& array, const epilogue::Positions& positions = {});
  /// An array that varies along the sum's groups, of which each row meets one. `rows` are its modes in their place.
  Parts load_by_group(const Array& array, const Sum& sum, ModeSet rows, const epilogue::Positions& positions);
  /// Every call on one writer takes the same sum.
  Parts evaluate(const Sum& sum, const epilogue::Positions& positions = {});
  /// Calls with the same `meaning` and type share a node. Values must not decide that, or sizes would shape the graph.
  Wire scalar(Scalar scalar, DType type, ModeSet meaning);
  /// The row-major position among the modes.
  Wire index(ModeSet modes);
  void store(const Array& array, Parts value, const epilogue::Positions& positions = {});

  [[nodiscard]] bool has_stores() const { return !results_.empty(); }
  /// Simplified, and without what no output needs.
  [[nodiscard]] Problem finish();

 private:
  Wire load(const Tensor& tensor, ModeSet modes);
  Parts load_parts(const Array& array, const Tensor& real, ModeSet modes);
  Wire masked(Wire value, const Sum& sum, const epilogue::Positions& positions);
  Wire accumulator(const Accumulator& planes, ModeSet modes);
  /// Without `earlier`.
  Parts summand(const Sum& sum, const epilogue::Positions& positions);
  Wire any_term(Sum sum, ModeSet summed, const epilogue::Positions& positions);

  Problem problem_;
  GraphBuilder builder_;
  std::vector<Wire> results_;
  std::vector<std::tuple<int, DType, ModeSet>> scalar_meanings_;
};

}  // namespace einfuse
