// Assembles one Step: a kernel's declarations, and the run-time values that they name.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"

namespace einfuse::cuda {

/// `List<a, b, ...>` and `Ints<1, 2, ...>` in device code.
inline std::string list_of(const std::vector<std::string>& items) { return concat("List<", join(items, ", "), ">"); }
inline std::string ints_of(const std::vector<int>& values) { return concat("Ints<", join(values, ", "), ">"); }

/// The members of a generated struct.
class Members {
 public:
  Members& type(std::string_view name, std::string_view definition) {
    return text(concat("  using ", name, " = ", definition, ";\n"));
  }
  Members& integer(std::string_view name, std::int64_t value) {
    return text(concat("  static constexpr int ", name, " = ", value, ";\n"));
  }
  Members& flag(std::string_view name, bool value) {
    return text(concat("  static constexpr bool ", name, " = ", value, ";\n"));
  }
  Members& text(std::string_view lines) {
    body_ += lines;
    return *this;
  }
  [[nodiscard]] const std::string& body() const { return body_; }

 private:
  std::string body_;
};

/// The methods that return text give a type of device/shared/parameters.hpp. Values never enter that text, so problems
/// of one structure share one source, and one kernel.
class KernelBuilder {
 public:
  struct Launch {
    std::string name;
    std::string header;  ///< The kernel's file in device/.
    std::string entry;   ///< A function there, called as `entry(maps, words)`.
    std::string description;
    std::int64_t blocks = 1;
    int threads = 0;
    int thread_bound = 0;               ///< If it is more than `threads`, the compiler leaves registers for so many.
    int blocks_per_multiprocessor = 1;  ///< The least that the compiler must leave registers for.
    int cluster = 1;
    int shared_bytes = 0;
    bool may_start_early = true;  ///< While the kernel before it runs.
  };

  std::string word(std::int64_t value);
  /// The divisor lies in [1, 2^31).
  std::string divisor(std::int64_t value);
  /// Fixed for 0 and 1, else a word.
  std::string stride(std::int64_t value);
  /// The strides along these modes of the Problem, which are the kernel's modes, in its order. Mode -1 has stride 0.
  std::string strides(const Strides& strides, std::span<const int> modes);
  /// A word that holds the address, or 0.
  std::string address(std::optional<Address> address);
  std::string tensor(const Tensor& tensor, std::span<const int> modes);

  /// Each returns a position in the kernel's parameter.
  int scalar(const Scalar& scalar, DType type);
  int tensor_map(TensorMapSpec spec);

  /// Adds a macro ahead of the kernel's header.
  void define(std::string_view name, std::string_view definition);
  /// Adds a struct in namespace einfuse::device, after the kernel's header, and returns its name.
  std::string declare(std::string name, const Members& members);

  Step finish(const Launch& launch, const Gpu& gpu);

 private:
  int add_word(std::int64_t value);

  Step step_;
  std::string macros_;
  std::string declarations_;
};

inline Address address_of(const Tensor& tensor) { return {tensor.buffer, tensor.offset * size_of(tensor.type)}; }

}  // namespace einfuse::cuda
