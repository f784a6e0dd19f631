// What can be known of a call with no back end.
#include <algorithm>

#include "api/analysis.hpp"
#include "api/prepared.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"

namespace einfuse {

std::vector<ResultType> Call::results() const {
  return api::in_call(description_->name, [&] { return api::Analysis(*description_).result_types(); });
}

namespace api {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

}  // namespace

RawArguments raw_arguments(const Call& call, const std::vector<View>& outputs) {
  RawArguments raw;
  for (const Input& argument : call.description().arguments) {
    if (const ConstView* array = argument.value.array()) {
      // Back ends take one list of addresses, and write only through those of outputs.
      raw.pointers.push_back(const_cast<void*>(array->data));
    } else {
      raw.scalars.push_back(*argument.value.scalar());
    }
  }
  for (const View& output : outputs) raw.pointers.push_back(output.data);
  return raw;
}

std::vector<std::string> warnings_of(const Call& call) {
  return in_call(call.description().name, [&] { return Analysis(call.description()).warnings(); });
}

std::vector<View> dense_outputs(const Call& call) {
  std::vector<View> outputs;
  for (ResultType& result : call.results()) {
    outputs.push_back({.type = result.type, .device = call.description().device, .extents = std::move(result.extents)});
  }
  return outputs;
}

Program program_of(const Call& call, const std::vector<View>& outputs) {
  return in_call(call.description().name,
                 [&] { return Analysis(call.description()).program(normalized_outputs(outputs)); });
}

std::vector<Number> program_scalars(std::span<const HostScalar> scalars) {
  std::vector<Number> numbers;
  for (const HostScalar& scalar : scalars) {
    numbers.push_back({scalar.real, scalar.integer});
    if (scalar.kind == HostScalar::Kind::kComplex) numbers.push_back({scalar.imag});
  }
  return numbers;
}

cuda::Overrides parse_overrides(std::string_view options) {
  cuda::Overrides overrides;
  while (!trimmed(options).empty()) {
    const std::string_view item = options.substr(0, options.find(','));
    options.remove_prefix(std::min(item.size() + 1, options.size()));
    const std::size_t sign = item.find('=');
    const std::string_view key = trimmed(item.substr(0, sign));
    if (sign == std::string_view::npos || key.empty() || trimmed(item.substr(sign + 1)).empty()) {
      throw ValueError(concat("the option ", in_quotes(item), " is not of the form key=value."));
    }
    if (!overrides.emplace(key, trimmed(item.substr(sign + 1))).second) {
      throw ValueError(concat("the option ", in_quotes(key), " is given twice."));
    }
  }
  return overrides;
}

}  // namespace api
}  // namespace einfuse
