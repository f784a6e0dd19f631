// Steps that are planned to be compared, before they join a plan.
#pragma once

#include <algorithm>
#include <iterator>

#include "cuda/plan/context.hpp"
#include "cuda/plan/cost/model.hpp"

namespace einfuse::cuda {

class Trial {
 public:
  /// `plan` takes a context, and appends to its plan. The survey, if any, lists what it finds.
  template <class Plan>
  Trial(const Context& outer, Survey* survey, const Plan& plan) : steps_{.buffers = outer.plan.buffers, .steps = {}} {
    Context context{.gpu = outer.gpu, .options = outer.options, .plan = steps_, .survey = survey};
    plan(context);
    bytes_ = steps_.buffers.bytes_in_use() - outer.plan.buffers.bytes_in_use();
  }

  [[nodiscard]] bool empty() const { return steps_.steps.empty(); }
  /// Of its own temporaries.
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] double seconds(const Gpu& gpu) const { return Model(gpu).seconds(steps_.work); }

  void append_to(Steps& plan) && {
    plan.buffers = std::move(steps_.buffers);
    std::ranges::move(steps_.steps, std::back_inserter(plan.steps));
    std::ranges::move(steps_.work, std::back_inserter(plan.work));
    check_count_of(plan.steps);
  }

 private:
  Steps steps_;
  std::int64_t bytes_ = 0;
};

}  // namespace einfuse::cuda
