// Assembles one Step: a kernel's declarations, and the run-time values that they name.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/codegen/code.hpp"
#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"

namespace einfuse::cuda {

/// `List<a, b, ...>` and `Ints<1, 2, ...>` in device code.
inline Code list_of(const std::vector<Code>& items) { return Code("List<", joined_code(items, ", "), ">"); }
inline Code ints_of(const std::vector<int>& values) { return Code("Ints<", joined_code(values, ", "), ">"); }

/// The members of a generated struct.
class Members {
 public:
  Members& type(const Code& name, const Code& definition) { return text("  using ", name, " = ", definition, ";\n"); }
  Members& integer(const Code& name, std::int64_t value) {
    return text("  static constexpr int ", name, " = ", value, ";\n");
  }
  Members& flag(const Code& name, bool value) { return text("  static constexpr bool ", name, " = ", value, ";\n"); }
  template <class... Pieces>
  Members& text(const Pieces&... lines) {
    body_.add(lines...);
    return *this;
  }
  [[nodiscard]] const Code& body() const { return body_; }

 private:
  Code body_;
};

/// The methods that return code give a type of device/shared/parameters.hpp. Values never enter that text, so problems
/// of one structure share one source, and one kernel.
class KernelBuilder {
 public:
  struct Launch {
    std::string name;
    Code header;  ///< The kernel's file in device/.
    Code entry;   ///< A function there, called as `entry(maps, words)`.
    std::string description;
    std::int64_t blocks = 1;
    int threads = 0;
    int thread_bound = 0;               ///< If it is more than `threads`, the compiler leaves registers for so many.
    int blocks_per_multiprocessor = 1;  ///< The least that the compiler must leave registers for.
    int cluster = 1;
    int shared_bytes = 0;
    bool may_start_early = true;  ///< While the kernel before it runs.
  };

  /// `describe` declares a kernel and says how to launch it. If the kernel's source is not known yet, it runs again to
  /// spell that out.
  static Step build(const Gpu& gpu, const std::function<Launch(KernelBuilder&)>& describe);

  Code word(std::int64_t value);
  /// The divisor lies in [1, 2^31).
  Code divisor(std::int64_t value);
  /// Fixed for 0 and 1, else a word.
  Code stride(std::int64_t value);
  /// The strides along these modes of the Problem, which are the kernel's modes, in its order. Mode -1 has stride 0.
  Code strides(const Strides& strides, std::span<const int> modes);
  /// A word that holds the address, or 0.
  Code address(std::optional<Address> address);
  Code tensor(const Tensor& tensor, std::span<const int> modes);
  /// The elements from the start of one tensor to that of another of its type.
  Code distance(const Tensor& from, const Tensor& to);

  /// Each returns a position in the kernel's parameter.
  int scalar(const Scalar& scalar, DType type);
  int tensor_map(TensorMapSpec spec);

  /// Adds a macro ahead of the kernel's header.
  void define(const Code& name, const Code& definition);
  /// Adds a struct in namespace einfuse::device, after the kernel's header, and returns its name.
  Code declare(const Code& name, const Members& members);

 private:
  KernelBuilder() = default;

  [[nodiscard]] Code source_of(const Launch& launch);
  int add_word(std::int64_t value);

  Step step_;
  Code macros_;
  Code declarations_;
};

inline Address address_of(const Tensor& tensor) { return {tensor.buffer, tensor.offset * size_of(tensor.type)}; }

}  // namespace einfuse::cuda
