// A call after checking: the types of its results, and its Program for given outputs.
#pragma once

#include <string>
#include <vector>

#include "api/description.hpp"
#include "einfuse/plan.hpp"
#include "problem/fusion.hpp"

namespace einfuse::api {

/// How messages name an output.
std::string output_name(std::size_t output);

std::vector<ConstView> normalized_outputs(const std::vector<View>& outputs);

class Analysis {
 public:
  struct Result {
    std::size_t stage = 0;
    int position = 0;  ///< Among the stage's results.
    ResultType type;
    std::string_view fixed_by{};  ///< What, if anything, forbids another type.
  };

  explicit Analysis(const Description& call);

  [[nodiscard]] const std::vector<Result>& results() const { return results_; }
  [[nodiscard]] std::vector<ResultType> result_types() const;
  /// What the call does that its author may not have meant.
  [[nodiscard]] std::vector<std::string> warnings() const { return fusions_.front().expression().warnings; }
  [[nodiscard]] const Fusion& fusion(std::size_t stage) const { return fusions_[stage]; }
  /// With the types that the call asks for, and last what the stage hands on.
  [[nodiscard]] std::vector<ResultType> results_of(std::size_t stage) const;

  /// Checks the outputs, which are normalised.
  [[nodiscard]] Program program(const std::vector<ConstView>& outputs) const;
  /// Whether the output may have the address of the argument.
  [[nodiscard]] bool may_replace(std::size_t output, const ConstView& view, int argument) const;

 private:
  /// For the positions that a stage lists.
  [[nodiscard]] std::vector<Input> values_of(const std::vector<int>& positions) const;
  void apply_out_types();
  void set_type(Result& result, std::size_t number, DType type, std::string_view asked_by) const;
  void check_outputs(const std::vector<ConstView>& outputs) const;
  [[nodiscard]] Program lowered(const std::vector<ConstView>& outputs) const;
  /// Where the stage leaves what it hands on; adds a store if no output serves.
  Fusion::Placed hand_on(std::size_t stage, Program& program, Fusion::Memory& memory) const;

  const Description& call_;
  std::vector<Fusion> fusions_;
  std::vector<Result> results_;
};

}  // namespace einfuse::api
