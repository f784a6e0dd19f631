// What a Call holds: its arguments, and the einsums that it stands for.
#pragma once

#include <string>
#include <vector>

#include "einfuse/error.hpp"
#include "einfuse/options.hpp"
#include "einfuse/view.hpp"

namespace einfuse::api {

/// One einsum. A call's results are those of its stages, from the last stage to the first.
struct Stage {
  static constexpr int kHandedOn = -1;

  std::string spec;
  std::vector<int> operands;  ///< Positions among the call's arguments, or kHandedOn.
  std::string epilogue{};
  std::vector<int> inputs{};
  bool hands_on = false;  ///< Its last result is not the call's, but an operand of the next stage.
  int statistics = 0;     ///< So many of its results, the last ones, keep their type when one is asked of all.

  bool operator==(const Stage&) const = default;
};

struct Description {
  std::string name;              ///< Begins each error message.
  bool is_named_call = true;     ///< The library wrote the epilogues.
  std::vector<Input> arguments;  ///< Views are normalised, and all on `device`.
  std::vector<Stage> stages;
  Device device;
  Settings settings;
  void* stream = nullptr;
};

/// Runs the function, and puts the call's name before the message of any error in the arguments.
template <class Function>
auto in_call(const std::string& name, Function function) {
  try {
    return function();
  } catch (const ValueError& error) {
    throw ValueError(name + ": " + error.what());
  } catch (const TypeError& error) {
    throw TypeError(name + ": " + error.what());
  }
}

}  // namespace einfuse::api
