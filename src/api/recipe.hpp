// What the definitions of the named calls share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/description.hpp"

namespace einfuse::api {

/// Gathers a call's arguments. They are added in the order that api/prepared.hpp promises.
class Recipe {
 public:
  template <class Options, class Function>
  static Description describe(const std::string& name, const Options& options, Function write) {
    Recipe recipe;
    recipe.description_.name = name;
    recipe.description_.arguments.reserve(kUsualArguments);
    recipe.description_.settings = options.settings;
    recipe.description_.stream = options.stream;
    in_call(name, [&] { write(recipe); });
    return std::move(recipe.description_);
  }

  /// Returns its position. The scales and zeros of a quantised array follow it.
  int add(const std::string& name, const Value& value);

  /// If the value is given, makes it an input of the stage and returns `use`; else returns nothing.
  std::string input(Stage& stage, const std::string& name, const std::optional<Value>& value, std::string use = {});

  /// Returns the position by which later stages take what this one hands on.
  int add_stage(Stage stage) {
    description_.stages.push_back(std::move(stage));
    return Stage::handed_by(static_cast<int>(description_.stages.size()) - 1);
  }

  Description& description() { return description_; }

 private:
  static constexpr std::size_t kUsualArguments = 8;

  Description description_;
};

/// The text that applies a named activation to a value.
std::string activated(const std::string& activation, std::string_view value);

/// `rule` says what the array must be.
void check_rank(std::string_view name, const ConstView& view, bool holds, std::string_view rule);

}  // namespace einfuse::api
