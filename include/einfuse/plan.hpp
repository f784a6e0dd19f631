// A call as a value, and a call prepared to run many times.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "einfuse/options.hpp"
#include "einfuse/view.hpp"

namespace einfuse {

namespace api {
struct Description;
class Prepared;
}  // namespace api

struct ResultType {
  DType type = DType::kF32;
  std::vector<std::int64_t> extents{};
  bool operator==(const ResultType&) const = default;
};

/// The spec in which each operand, and the output, has modes with these labels. The least label becomes A, the 27th a,
/// and those after the 52nd other letters.
std::string spec_of(const std::vector<std::vector<std::int64_t>>& operands, const std::vector<std::int64_t>& output);

/// Any call of einfuse.hpp, without its outputs. Making one touches no data and no device.
class Call {
 public:
  static Call einsum(std::string_view spec, const std::vector<ConstView>& operands, const EinsumOptions& options = {});
  static Call gemm(const ConstView& a, const ConstView& b, const GemmOptions& options = {});
  static Call linear(const ConstView& x, const ConstView& weight, const LinearOptions& options = {});
  static Call gemm_softmax(const ConstView& a, const ConstView& b, const GemmSoftmaxOptions& options = {});
  static Call linear_layernorm(const ConstView& x, const ConstView& weight, const ConstView& gamma,
                               const LinearLayerNormOptions& options = {});
  static Call linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& gamma,
                                      const ConstView& w1, const LinearLayerNormLinearOptions& options = {});
  static Call linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                                   const LinearCrossEntropyOptions& options = {});
  static Call mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down,
                                 const ConstView& experts, const ConstView& weights,
                                 const MixtureOfExpertsOptions& options = {});

  /// Checks the call, and gives the type and extents of each result.
  [[nodiscard]] std::vector<ResultType> results() const;
  /// Runs once, through a bounded cache of plans, with workspace allocated in the order of the call's stream.
  void run(const std::vector<View>& outputs) const;

  /// For the library's own use.
  explicit Call(api::Description description);
  [[nodiscard]] const api::Description& description() const { return *description_; }

 private:
  std::shared_ptr<const api::Description> description_;
};

/// A call with its types, extents, strides and alignment classes fixed. Immutable and thread-safe; copies are cheap.
class Plan {
 public:
  /// May compile. Addresses count only for their alignment, up to 16 bytes; null counts as aligned.
  Plan(const Call& call, const std::vector<View>& outputs);

  [[nodiscard]] std::int64_t workspace_bytes() const;
  /// The kernels, tiles, copies and workspace, one step per line.
  [[nodiscard]] std::string explain() const;
  /// The order in which an einsum multiplies three or more operands, as EinsumOptions takes it. It is empty for fewer,
  /// for a sum of products, and with a segments or a one_hot.
  [[nodiscard]] std::vector<std::vector<int>> path() const;

  /// Runs on the stream of `call`, which may differ from the planned call in addresses, numbers and stream only.
  /// Never compiles, allocates device memory or synchronises. `workspace` lies on the plan's device, is aligned to 256
  /// bytes, may be dirty and serves one run at a time; it may be null if workspace_bytes() is 0.
  void run(const Call& call, const std::vector<View>& outputs, void* workspace = nullptr) const;

 private:
  std::shared_ptr<const api::Prepared> prepared_;
};

}  // namespace einfuse
