// What the front end hands to a back end: checked problems over numbered buffers.
// Nothing here depends on a device or holds an address.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/types.hpp"
#include "einfuse/view.hpp"
#include "epilogue/graph.hpp"
#include "problem/formats.hpp"
#include "problem/order.hpp"

namespace einfuse {

/// One stride per mode of the Problem, in elements; 0 along the modes that the tensor lacks.
using Strides = std::vector<std::int64_t>;

struct Tensor {
  int buffer = 0;
  std::int64_t offset = 0;   ///< In elements, from the buffer's address to coordinate zero.
  DType type = DType::kF32;  ///< Only a product's operands are complex, and then both are.
  Strides strides{};

  bool operator==(const Tensor&) const = default;
};

/// What makes a tensor of codes stand for (codes - zeros) * scales. That is worked out in f32, or with f64 scales in
/// f64, and then rounded to the type that it is multiplied in.
struct Coding {
  const Format* format = nullptr;
  std::vector<Tensor> tables{};  ///< The scales, which are e8m0 if they are u8, and any zeros. They count blocks.
  Strides blocks{};              ///< A block's length along each mode; 0 where that is 1, or the tables do not vary.
  ModeSet packed = 0;            ///< The mode along which two codes share a byte. The codes' stride counts bytes.

  /// The elements of the codes' tensor that lie before a position along a mode, and the block that holds the position.
  [[nodiscard]] std::int64_t elements_along(int mode, std::int64_t position) const {
    return contains(packed, mode) ? position / 2 : position;
  }
  [[nodiscard]] std::int64_t block_at(int mode, std::int64_t position) const {
    return blocks[mode] == 0 ? position : position / blocks[mode];
  }
};

/// The part of an operand at one position along the sliced modes.
struct Plane {
  static constexpr int kOwnBuffer = -1;

  std::int64_t offset = 0;      ///< In elements, beyond the operand's.
  int buffer = kOwnBuffer;      ///< Another one holds a later array of a stack.
  std::vector<Plane> tables{};  ///< Those of its coding's.

  static Plane between(const Tensor& operand, const Tensor& part) {
    return {part.offset - operand.offset, part.buffer == operand.buffer ? kOwnBuffer : part.buffer};
  }
  [[nodiscard]] Tensor of(Tensor operand) const {
    operand.offset += offset;
    if (buffer != kOwnBuffer) operand.buffer = buffer;
    return operand;
  }
  [[nodiscard]] Coding of(Coding coding) const {
    for (std::size_t i = 0; i < tables.size(); ++i) coding.tables[i] = tables[i].of(std::move(coding.tables[i]));
    return coding;
  }
  bool operator==(const Plane&) const = default;
};

/// A further product in the same sums. Its operands have the types of the Product's, and vary along the same modes
/// outside the contracted ones. Its own summed mode is not among the Problem's.
struct Addend {
  struct Operand {
    Tensor tensor;
    std::int64_t step = 0;  ///< Its stride along the summed mode.

    bool operator==(const Operand&) const = default;
  };

  Operand a;
  Operand b;
  std::int64_t depth = 1;

  bool operator==(const Addend&) const = default;
};

/// The product of a plane of each operand.
struct Accumulator {
  Plane a{};
  Plane b{};
  std::vector<Addend> addends{};  ///< Those of two accumulators differ only in where their operands start.
  bool is_imaginary = false;      ///< Which part it is of a product of complex operands.

  bool operator==(const Accumulator&) const = default;
};

/// An operand's position along one further mode, which is not among the Problem's, comes from an array of integers.
/// Where that is out of range, the operand is 0.
///
/// The operand's own Tensor then only says which modes it varies along, and in about which order.
struct Lookup {
  Tensor index;
  Strides strides;        ///< The operand's true ones.
  std::int64_t step = 0;  ///< Its stride along the further mode.
  std::int64_t count = 1;
};

/// Keeps only the terms whose row lies in their group. Group g has the rows from ends[g - 1] up to ends[g].
struct Groups {
  Tensor ends;
  // Each is one mode, or none if that has extent 1.
  ModeSet rows = 0;
  ModeSet mode = 0;
  /// Whether the rows are contracted, and each group has results of its own. Otherwise the groups are contracted. Each
  /// row then meets one group at most, and inputs may vary along the groups too; they are 0 in a row that has none.
  bool sums_rows = false;
};

struct Product {
  Tensor a;
  Tensor b;
  ModeSet contracted = 0;
  /// The real type to which both operands promote. Where both have 8 bits (i8 with u8, e4m3 with e5m2) it is A's, and
  /// each keeps its own values.
  DType operand_type = DType::kF32;
  DType sum_type = DType::kF32;  ///< f32 or f64; or i32 or i64, which wrap.
  std::vector<Accumulator> accumulators{Accumulator{}};
  /// Set by a planner that has cut f32 operands into scaled 16-bit limbs along K.
  bool in_limbs = false;
  // A product that has any of these is routed. It has no addends.
  std::optional<Groups> groups{};
  std::array<std::optional<Lookup>, 2> lookups{};  ///< Of A and B.
  /// Likewise. Such an operand has no lookup, its packed mode has stride 1, its scales have at most 32 bits and vary
  /// only where its codes do, and the product has no addends.
  std::array<std::optional<Coding>, 2> codings{};
  /// Complex operands have no lookups, codings or addends.
  bool conjugates_a = false;

  [[nodiscard]] bool is_coded() const { return codings[0] || codings[1]; }
  [[nodiscard]] bool is_routed() const { return groups || lookups[0] || lookups[1]; }
  /// The mode of the groups, if each row meets one of them.
  [[nodiscard]] ModeSet picked_mode() const { return groups && !groups->sums_rows ? groups->mode : 0; }
  [[nodiscard]] std::size_t addends() const { return accumulators.front().addends.size(); }
  /// A and B, and those of the addends.
  [[nodiscard]] std::vector<Tensor*> operands() {
    std::vector<Tensor*> all{&a, &b};
    for (Accumulator& accumulator : accumulators) {
      for (Addend& addend : accumulator.addends) all.insert(all.end(), {&addend.a.tensor, &addend.b.tensor});
    }
    return all;
  }
};

/// A stable sort of positions by their keys. Keys that are not from 0 to under `count` come last. The tensors have no
/// strides, and the results are dense i32.
struct Sorting {
  Tensor keys;
  std::int64_t step = 1;  ///< From one key to the next.
  std::int64_t length = 1;
  std::int64_t count = 1;
  Tensor order;                       ///< The positions, sorted.
  Tensor ends;                        ///< For each key, how many are not greater.
  std::optional<Tensor> places{};     ///< Where each position stands in the order, or -1 if its key is out of range.
  std::optional<Tensor> quotients{};  ///< The order, divided by `divisor`.
  std::int64_t divisor = 1;
};

/// A number that reaches a kernel at run time, so that a new value never recompiles.
struct Scalar {
  int argument = -1;  ///< A position in Arguments::scalars, or -1 for `fixed`.
  Number fixed{};
};

/// At most one product, then an epilogue over the modes that are not contracted.
///
/// An output lacks exactly the modes along which its stride is 0. It may be the same view as an input that is read
/// at the output's own coordinates only, so every input of an element is read before any output of it is written,
/// and no element is read after it is written. There is no other overlap.
struct Problem {
  std::vector<std::int64_t> extents;    ///< One per mode, each at least 1.
  std::vector<std::string> mode_names;  ///< For explanations only.
  std::optional<Product> product;
  std::vector<Tensor> inputs;
  std::vector<Scalar> scalars;
  std::vector<Strides> indices;  ///< An index's value is the sum of the coordinates times these strides.
  std::vector<Tensor> outputs;
  Graph graph;
  Precision precision = Precision::kHighest;
  bool batch_invariant = false;
  std::optional<Sorting> sorting{};  ///< A problem with one has nothing else.

  [[nodiscard]] bool is_routed() const { return product && product->is_routed(); }
  [[nodiscard]] bool is_complex() const { return product && einfuse::is_complex(product->a.type); }
  [[nodiscard]] bool is_coded() const { return product && product->is_coded(); }
  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] bool has_addends() const { return product && product->addends() > 0; }
};

/// Every list in it that has a stride for each mode.
std::vector<Strides*> strides_in(Problem& problem);

/// The same problem with no mode of extent 1, and with modes merged wherever every tensor and node agrees.
/// The remaining modes keep their order.
Problem simplified(Problem problem);

/// A kReduceTop node, and the outputs that take its values and its positions.
struct SelectionOutputs {
  int node = 0;
  int values = 0;
  int positions = 0;
};
std::vector<SelectionOutputs> selections_of(const Problem& problem);

/// The modes of a product. A mode that neither operand has counts as N. That of groups counts as a batch mode, but is
/// in no list if it is contracted.
struct ModeLists {
  std::vector<int> batch, m, n, k;
};
ModeLists sort_modes(const Problem& problem);

/// The memory of a call: the caller's arrays, and temporaries that lie one after another in its workspace.
class Buffers {
 public:
  static constexpr int kWorkspaceAlignment = 256;
  static constexpr int kLargestAlignmentClass = 16;

  struct Buffer {
    int alignment = 1;                  ///< A power of two that divides the address, at most kLargestAlignmentClass.
    int argument = -1;                  ///< A position in Arguments::pointers, or -1 for a temporary.
    std::int64_t workspace_offset = 0;  ///< Temporaries only, in bytes.
    std::int64_t bytes = 0;             ///< Temporaries only.
  };

  /// Each returns the new buffer's number. Arguments take their pointers in the order in which they are added.
  int add_argument(int alignment);
  int add_temporary(std::int64_t bytes);
  /// It lies so many bytes into the workspace, where the caller knows that nothing else is needed while it is.
  int add_temporary_at(std::int64_t offset, std::int64_t bytes);
  /// Later temporaries may take the place of those that were added since so many bytes were in use.
  void release_beyond(std::int64_t bytes) { bytes_in_use_ = bytes; }

  [[nodiscard]] const Buffer& operator[](int buffer) const { return buffers_.at(buffer); }
  [[nodiscard]] int size() const { return static_cast<int>(buffers_.size()); }
  [[nodiscard]] std::int64_t bytes_in_use() const { return bytes_in_use_; }
  /// The most that were ever in use.
  [[nodiscard]] std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// The largest power of two, up to kLargestAlignmentClass, that divides the address of the tensor's first element.
  [[nodiscard]] int alignment_of(const Tensor& tensor) const;

 private:
  std::vector<Buffer> buffers_;
  int arguments_ = 0;
  std::int64_t bytes_in_use_ = 0;
  std::int64_t workspace_bytes_ = 0;
};

/// What an argument's integers must satisfy. A back end checks that only if it can read them without waiting.
struct Requirement {
  std::string name;
  int buffer = 0;
  ConstView view;  ///< Its address is not set.
  std::int64_t limit = 0;
  bool are_ends = false;  ///< They rise from 0 to `limit` at most. Otherwise they are -1, or from 0 to under `limit`.
};

/// Simplified problems that run in order.
struct Program {
  Buffers buffers;
  std::vector<Problem> problems;
  std::vector<Requirement> requirements{};
  Path path{};  ///< The order in which it multiplies the operands, if there are more than two.
};

}  // namespace einfuse
