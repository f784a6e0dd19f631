// The steps of check(), for tests that need streams, threads, several runs or the results themselves.
#pragma once

#include <deque>

#include "conformance/harness/case.hpp"
#include "reference/compare.hpp"
#include "reference/resident.hpp"

namespace einfuse::conformance {

class Trial {
 public:
  /// Makes the arrays on the device, and the expected results.
  explicit Trial(Case test, Device device = backend().device);

  [[nodiscard]] Views views(void* stream = nullptr);
  [[nodiscard]] Call call(void* stream = nullptr);
  [[nodiscard]] std::vector<View> outputs();

  /// Makes the plan, and its dirty workspace.
  void prepare();
  /// Runs the plan, which it prepares at first, and does not wait for it.
  void run(void* stream = nullptr);
  /// Puts other numbers into the same arrays, and dirties the outputs again.
  void reseed(std::uint64_t seed);
  /// Waits for the device, and fails the test if a result is wrong or a byte outside the results has changed.
  void verify();

  /// These two describe the last verify().
  [[nodiscard]] const Array& result(int number = 0) { return entries_[results_.at(number)].now.host(); }
  [[nodiscard]] const Verdict& verdict(int number = 0) const { return verdicts_.at(number); }

  /// The case, its arrays and its plan.
  [[nodiscard]] std::string describe() const;

 private:
  struct Entry {
    ArraySpec spec;
    Array before;
    Resident now;
    bool written = false;
  };

  void make_arrays();
  /// Adds entry `number`, or refills it in place.
  void place(std::size_t number, const ArraySpec& spec, Array array);
  [[nodiscard]] Terms terms() const;

  /// The entries of a quantised operand's scales and zeros.
  [[nodiscard]] std::vector<std::size_t> tables_of_operand(const ArraySpec& operand) const;
  [[nodiscard]] DType type_of_operands() const;

  Case test_;
  std::vector<ArraySpec> tables_;
  Device device_;
  std::deque<Entry> entries_;  ///< The operands, the inputs, then the results that are no input.
  std::vector<std::size_t> results_;
  std::vector<Field> expected_;
  std::vector<Verdict> verdicts_;
  std::optional<Plan> plan_;
  std::optional<Workspace> workspace_;
};

/// Checks the case with each of these growing extents of m, and that its first rows keep their bits throughout.
void check_rows_keep_their_bits(Case test, const std::vector<std::int64_t>& row_counts);

/// The planner options of a case that asks for `own`.
std::string options_with(const std::string& own);

}  // namespace einfuse::conformance
