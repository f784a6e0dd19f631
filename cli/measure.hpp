// Runs a call on random inputs, verifies it against the f64 reference, and times it.
#pragma once

#include <deque>
#include <functional>

#include "cli/commands.hpp"
#include "einfuse/plan.hpp"
#include "reference/resident.hpp"

namespace einfuse::cli {

/// An array on the device, with a letter for each dimension.
struct Operand {
  std::string modes;
  reference::Resident array;
};

class Measurement {
 public:
  /// Each result's expected value, made from field() and product().
  using Expected = std::function<std::vector<reference::Field>()>;

  struct Job {
    std::function<Call(void* stream)> call;
    std::vector<std::string> result_modes;
    std::string result_order{};  ///< The first result's modes, slowest first, if it is not row-major.
    std::string sampled_modes;   ///< Those along which a large problem is verified at some coordinates only.
    double multiply_adds = 0;
    Expected expected;
  };

  Measurement(const MeasureFlags& flags, std::map<char, std::int64_t> extents);

  [[nodiscard]] DType type() const { return type_; }
  /// The type of inputs that are added to a product.
  [[nodiscard]] DType addend_type() const;
  [[nodiscard]] Settings& settings() { return settings_; }

  /// Numbers from [-scale, scale], or small integers. `order` lists the modes slowest first, if not as in `modes`.
  Operand& random(DType type, const std::string& modes, const std::string& order = "", double scale = 1);

  // For Job::expected. These give the sampled coordinates only.
  [[nodiscard]] reference::Field field(Operand& operand) const;
  [[nodiscard]] reference::Field product(const reference::Field& a, Operand& b, const std::string& modes) const;

  /// Adds the device, the plan, the times and the verdict to `report`.
  Report run(const Job& job, Report report);

 private:
  reference::Array allocate(DType type, const std::string& modes, const std::string& order) const;
  void choose_sample(const Job& job);
  /// With the bounds that go with these types.
  std::vector<reference::Field> expected(const Job& job, DType operands, DType result);
  void verify(const Job& job, std::vector<Operand*>& results, Report& report);

  MeasureFlags flags_;
  std::map<char, std::int64_t> extents_;
  DType type_;
  Settings settings_;
  Device device_;
  reference::Random seeds_;
  std::deque<Operand> arrays_;
  DType summed_as_ = DType::kF64;
  reference::Accuracy accuracy_;
  reference::Selection sample_;
};

}  // namespace einfuse::cli
