#include "api/gradient.hpp"

#include "api/analysis.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"

namespace einfuse::api {

Gradient gradient_of(const Call& forward, const GradientRequest& request) {
  const Description& call = forward.description();
  return in_call(call.name, [&] {
    if (call.is_named_call) throw ValueError("only the epilogue of an einsum can be differentiated.");
    const Analysis analysis(call);
    const std::vector<ResultType> results = analysis.result_types();
    GradientRequest complete = request;
    if (complete.upstream.empty()) complete.upstream.assign(results.size(), true);
    if (complete.upstream.size() != results.size()) {
      throw ValueError(concat("the call has ", counted(results.size(), "result"), " but is given ",
                              counted(complete.upstream.size(), "upstream gradient"), "."));
    }
    std::vector<DType> types;
    for (std::size_t i = 0; i < results.size(); ++i) {
      complete.upstream[i] = complete.upstream[i] && is_floating(results[i].type);
      types.push_back(results[i].type);
    }
    return differentiate(analysis.fusion(0).expression(), analysis.fusion(0).scope(), complete, types);
  });
}

}  // namespace einfuse::api
