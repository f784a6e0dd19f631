#include "api/gradient.hpp"

#include "api/analysis.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"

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
    for (const ResultType& result : results) types.push_back(result.type);
    return *analysis.fusion(0).gradient(std::move(complete), types);
  });
}

}  // namespace einfuse::api
