#include "api/recipe.hpp"

#include <utility>

#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "epilogue/function_table.hpp"
#include "epilogue/lexer.hpp"
#include "problem/quantized.hpp"

namespace einfuse::api {
namespace {

bool is_activation(const epilogue::Function& function) {
  return function.arity == 1 && function.modes == epilogue::Modes::kNone &&
         function.typing != epilogue::Typing::kSeeded && epilogue::is_name(function.name);
}

}  // namespace

int Recipe::add(const std::string& name, const Value& value) {
  std::vector<Input>& arguments = description_.arguments;
  const auto position = static_cast<int>(arguments.size());
  if (const ConstView* array = value.array()) {
    if (array->selects != Selects::kNothing)
      throw TypeError(concat(name, " is a segments or a one_hot, which only an operand of einsum can be."));
    ConstView view = normalized(*array, name);
    if (const auto quantization = std::exchange(view.quantization, nullptr))
      view = with_quantization(std::move(view), *quantization, name);
    const std::vector<Input> tables = tables_of(name, view);
    if (arguments.empty()) description_.device = view.device;
    if (view.device != description_.device) {
      throw ValueError(concat(name, " is on ", device_text(view.device), ", but ", arguments[0].name, " is on ",
                              device_text(description_.device), ". Put all arrays on one device."));
    }
    arguments.push_back({name, std::move(view)});
    for (const Input& table : tables) add(table.name, table.value);
  } else {
    arguments.push_back({name, value});
  }
  return position;
}

std::string Recipe::input(Stage& stage, const std::string& name, const std::optional<Value>& value, std::string use) {
  if (!value) return {};
  if (value->array() != nullptr && value->array()->quantization)
    throw TypeError(concat(name, " is quantised, which only an operand of a product can be."));
  stage.inputs.push_back(add(name, *value));
  return use;
}

std::string activated(const std::string& activation, std::string_view value) {
  const epilogue::Function* named = epilogue::find_function(activation, 1);
  if (named != nullptr && is_activation(*named)) return concat(activation, "(", value, ")");
  std::vector<std::string_view> names;
  for (const epilogue::Function& function : epilogue::functions()) {
    if (is_activation(function)) names.push_back(function.name);
  }
  throw ValueError(concat("unknown activation ", in_quotes(activation), ". Choose from ", join(names, ", "), "."));
}

void check_rank(std::string_view name, const ConstView& view, bool holds, std::string_view rule) {
  if (holds) return;
  throw ValueError(concat(name, " (", shape_text(view.extents), ") has ", counted(view.extents.size(), "dimension"),
                          "; it must be ", rule, "."));
}

}  // namespace einfuse::api
