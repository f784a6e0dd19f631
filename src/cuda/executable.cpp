#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/context.hpp"
#include "cuda/kernels.hpp"
#include "cuda/launch.hpp"

namespace einfuse::cuda {
namespace {

class LoadedSteps final : public Executable {
 public:
  LoadedSteps(Steps steps, const PrimaryContext& context)
      : context_(context), explanation_(cuda::explain(steps)), buffers_(std::move(steps.buffers)) {
    const std::vector<abi::Function> functions = load_kernels(context, steps.steps);
    launches_.reserve(functions.size());
    for (std::size_t index = 0; index < functions.size(); ++index) {
      launches_.emplace_back(steps.steps[index], buffers_, functions[index]);
    }
  }

  [[nodiscard]] std::int64_t workspace_bytes() const override { return buffers_.workspace_bytes(); }
  [[nodiscard]] std::string explain() const override { return explanation_; }

  void run(const Arguments& arguments) const override {
    const ContextScope scope(context_);
    for (const Launch& launch : launches_) launch.run(context_.calls(), arguments);
  }

 private:
  const PrimaryContext& context_;
  std::string explanation_;
  Buffers buffers_;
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
