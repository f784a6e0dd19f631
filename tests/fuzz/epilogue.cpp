// Any epilogue is refused with an Error, or lowers to a sound Program, as does its gradient. The first byte chooses
// types and extents.
#include <array>
#include <string>

#include "api/gradient.hpp"
#include "contract.hpp"

namespace {

using einfuse::Call;
using einfuse::ConstView;
using einfuse::DType;
using einfuse::Input;

constexpr const char* kSpec = "...k,gnk->...gn";

void check_gradient(const Call& forward, const std::vector<ConstView>& operands, const std::vector<Input>& inputs) {
  const einfuse::api::Gradient gradient = einfuse::api::gradient_of(forward, {.inputs = {"b", "c"}});
  if (gradient.epilogue.empty()) return;
  einfuse::EinsumOptions backward{gradient.epilogue};
  for (const Input& input : inputs) {
    for (const std::string& name : gradient.forward_inputs) {
      if (name == input.name) backward.inputs.push_back(input);
    }
  }
  const std::vector<einfuse::View> upstream = einfuse::api::dense_outputs(forward);
  for (std::size_t i = 0; i < upstream.size(); ++i) {
    if (!gradient.upstream_names[i].empty()) backward.inputs.push_back({gradient.upstream_names[i], upstream[i]});
  }
  try {
    einfuse::fuzz::check_program(Call::einsum(kSpec, operands, backward));
  } catch (const einfuse::Error& error) {
    einfuse::fuzz::require(std::string(error.what()).find("the limit") != std::string::npos, error.what());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  constexpr std::array kTypes{DType::kF16, DType::kI8, DType::kC64, DType::kF64};
  constexpr std::array<std::int64_t, 4> kColumns{5, 1, 0, 40};
  const DType type = kTypes[data[0] % 4];
  const std::int64_t columns = kColumns[data[0] / 4 % 4];
  const std::vector<ConstView> operands{{.type = type, .extents = {3, 4}}, {.type = type, .extents = {2, columns, 4}}};
  const std::vector<Input> inputs{{"b", ConstView{.extents = {columns}}},
                                  {"c", ConstView{.type = DType::kF64, .extents = {3, 1, columns}}},
                                  {"p", ConstView{.type = DType::kBool}},
                                  {"s", 0.5},
                                  {"z", 3}};
  // The first line uses every input, as the language demands.
  const std::string text = "v = where(p, b[n], c[...]) * s + z\n" + std::string(data + 1, data + size);
  try {
    const Call call = Call::einsum(kSpec, operands, {text, inputs});
    einfuse::fuzz::check_program(call);
    check_gradient(call, operands, inputs);
  } catch (const einfuse::Error&) {
    return 0;
  }
  return 0;
}
