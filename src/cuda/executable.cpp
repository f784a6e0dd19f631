#include <utility>

#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/context.hpp"
#include "cuda/kernels.hpp"
#include "cuda/launch.hpp"

namespace einfuse::cuda {
namespace {

class LoadedSteps final : public Executable {
 public:
  LoadedSteps(Steps steps, const PrimaryContext& context) : context_(context), steps_(std::move(steps)) {
    const std::vector<abi::Function> functions = load_kernels(context, steps_.steps);
    launches_.reserve(functions.size());
    for (std::size_t index = 0; index < functions.size(); ++index) {
      Step& step = steps_.steps[index];
      launches_.emplace_back(step, steps_.buffers, functions[index]);
      // Thousands of plans may be cached, and a kernel's source is most of a step.
      const Step spent = std::exchange(step, {.description = std::move(step.description)});
    }
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return steps_.buffers.workspace_bytes(); }
  [[nodiscard]] std::string explain() const override { return cuda::explain(steps_); }

  void run(const Arguments& arguments) const override {
    const ContextScope scope(context_);
    for (const Launch& launch : launches_) launch.run(context_.calls(), arguments);
  }

 private:
  const PrimaryContext& context_;
  Steps steps_;  ///< Of each step, only its description.
  std::vector<Launch> launches_;
};

}  // namespace

std::unique_ptr<Executable> load(Steps steps, int device) {
  return std::make_unique<LoadedSteps>(std::move(steps), primary_context(device));
}

std::string explain(const Steps& steps) {
  std::string text = warning_lines(steps.warnings);
  for (const Step& step : steps.steps) text += concat(step.description, "\n");
  return steps.tuning.empty() ? text : concat(text, "tuned: ", steps.tuning, "\n");
}

}  // namespace einfuse::cuda
