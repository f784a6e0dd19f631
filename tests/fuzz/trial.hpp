// One einsum of a fuzzer's making, taken through the front end, the CPU back end and differentiation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "api/analysis.hpp"
#include "arithmetic.hpp"
#include "reference/array.hpp"

namespace einfuse::fuzz {

/// A fuzzer's input is a seed, which chooses types, extents, layouts and values, and then text.
inline constexpr std::size_t kSeedBytes = 4;

class Trial {
 public:
  /// The input has at least kSeedBytes.
  Trial(const std::uint8_t* input, std::size_t size);

  [[nodiscard]] std::string_view text() const { return text_; }
  reference::Random& random() { return random_; }

  /// Of an operand. Most are the same in one trial.
  DType operand_type();
  DType any_type();
  /// Small integers in a random layout, in memory that ends where the array does. A large array has no memory.
  View array(DType type, const reference::Shape& extents, bool is_output = false);

  /// The call must be refused, or else lower soundly; and so must its gradient. If it is small, the CPU's results must
  /// be the interpreter's, and the gradient must give the interpreter's slope.
  void check(const std::string& spec, const std::vector<ConstView>& operands, const EinsumOptions& options);

 private:
  using Results = std::vector<std::vector<Dual>>;

  /// A call that the front end accepts.
  struct Checked {
    explicit Checked(Call given) : call(std::move(given)), analysis(call.description()) {}

    Call call;
    api::Analysis analysis;
  };

  std::vector<View> outputs_for(const Checked& checked);
  /// Returns the interpreter's results; none if the call is large.
  Results run(const Checked& checked);
  void check_gradient(const Checked& forward, const std::vector<ConstView>& operands, const Results& expected);

  std::string_view text_;
  reference::Random random_;
  DType usual_type_;
  std::deque<reference::Array> arrays_;
  bool is_large_ = false;
};

}  // namespace einfuse::fuzz
