// Calls that run one after another over numbered arrays: a whole forward or backward pass.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/description.hpp"
#include "api/prepared.hpp"

namespace einfuse::api {

/// A slot holds an array or a number. The caller fills the first slots; the others are arrays that it allocates.
struct Routine {
  static constexpr int kNoSlot = -1;

  /// Where a step finds one of its arguments or outputs. With no slot, a number is the one that the step's call has,
  /// and an array is never read.
  struct Place {
    int slot = kNoSlot;
    std::int64_t byte_offset = 0;
  };
  struct Step {
    std::vector<Place> places;      ///< Of the job's arguments, and then of its outputs.
    std::vector<int> first_uses{};  ///< The slots to allocate before it.
    std::vector<int> last_uses{};   ///< The slots that no later step needs, and that are no results.
  };

  int given = 0;           ///< How many slots the caller fills.
  std::vector<View> made;  ///< Of each further slot. They are dense, and no stride is 0.
  std::vector<Job> jobs;   ///< One for each step. Addresses count only for their alignment.
  std::vector<Step> steps;
  std::vector<int> results;  ///< A slot, or none. One that no step uses holds nothing.

  [[nodiscard]] bool uses(int slot) const;
};

/// A number, or a view of the array in a slot.
struct Part {
  Value value;
  Routine::Place place{};

  [[nodiscard]] const ConstView& view() const { return *value.array(); }
  /// Another view of the same array. It starts so many elements on.
  [[nodiscard]] Part viewed(std::vector<std::int64_t> extents, std::vector<std::int64_t> strides,
                            std::int64_t offset = 0) const;
  /// So many positions along a dimension.
  [[nodiscard]] Part narrowed(std::size_t dimension, std::int64_t first, std::int64_t count) const;
};

/// An einsum over parts.
struct PartEinsum {
  std::string spec;
  std::vector<Part> operands;
  std::string epilogue{};
  std::vector<std::pair<std::string, Part>> inputs{};
};

class RoutineWriter {
 public:
  /// The steps have the call's name, device and settings, but for the types of its results.
  RoutineWriter(const Description& call, Precision precision);

  /// Each takes the next slot. All that are given come before any that is made.
  Part given(const Value& value);
  Part made(DType type, const std::vector<std::int64_t>& extents);
  /// With its dimensions in the order that they have in `model`.
  Part made_like(DType type, const ConstView& model);
  /// An operand that lends an epilogue its modes, and is not read.
  [[nodiscard]] Part blank(DType type, const std::vector<std::int64_t>& extents) const;

  void add(const PartEinsum& einsum, const std::vector<Part>& outputs);
  /// A call whose arguments are in the first slots.
  void add(const Call& call, const std::vector<Part>& outputs);

  Routine finish(std::vector<int> results);

 private:
  Part made(DType type, const std::vector<std::int64_t>& extents, const std::vector<std::size_t>& slowest_first);
  void add_step(Call call, Routine::Step step, const std::vector<Part>& outputs);

  Description blank_;
  Routine routine_;
};

/// The call as one step. The slots are its arguments and then its outputs, which are made unless they `are_given`.
Routine routine_of(const Call& call, const std::vector<View>& outputs, bool are_given);

/// The multiplications and additions of the routine's products.
double product_operations(const Routine& routine);

}  // namespace einfuse::api
