// The checks of addresses and numbers that come before every run. All that is costly is worked out once.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "api/analysis.hpp"
#include "core/overlap.hpp"

namespace einfuse::api {

class Guard {
 public:
  Guard(const Description& call, const Analysis& analysis, const std::vector<ConstView>& outputs,
        const Program& program);

  void check_pointers(std::span<void* const> pointers) const;
  void check_workspace(std::span<void* const> pointers, const void* workspace, const Footprint& footprint) const;
  /// The Program's scalars.
  [[nodiscard]] std::vector<Number> numbers(std::span<const HostScalar> scalars) const;

 private:
  struct ArrayRule {
    std::string name;
    Footprint footprint;
    int alignment = 1;
    std::vector<bool> may_replace{};  ///< Outputs only: per array before it.
  };
  struct ScalarRule {
    std::string name;
    HostScalar::Kind widest = HostScalar::Kind::kReal;
    bool is_probability = false;
  };

  std::vector<ArrayRule> arrays_;
  std::vector<ScalarRule> scalars_;
};

}  // namespace einfuse::api
