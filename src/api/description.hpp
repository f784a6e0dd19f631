// What a Call holds: its arguments, and the einsums that it stands for.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "einfuse/error.hpp"
#include "einfuse/options.hpp"
#include "einfuse/view.hpp"

namespace einfuse {
struct Program;
}

namespace einfuse::api {

/// One einsum. A call's results are those of its stages, from the last stage to the first.
struct Stage {
  /// Stands for an earlier stage's result in place of an argument's position. Given that, it returns the stage.
  static constexpr int handed_by(int stage) { return -1 - stage; }

  std::string spec;
  std::vector<int> operands;
  std::string epilogue{};
  std::vector<int> inputs{};
  /// If there are any, these are the stage's results, as expressions in `z`, the epilogue's value. Training keeps `z`,
  /// so that the backward pass need not repeat the product to differentiate them.
  std::vector<std::string> sequel{};
  /// If it is not empty, the last result is not the call's, and later stages take it under this name.
  std::string handed_as{};
  int statistics = 0;  ///< So many of its results, the last ones, keep their type when one is asked of all.

  [[nodiscard]] bool hands_on() const { return !handed_as.empty(); }
  /// The epilogue and its sequel as one epilogue.
  [[nodiscard]] std::string text() const;
  bool operator==(const Stage&) const = default;
};

struct BackwardPass;

struct Description {
  std::string name;              ///< Begins each error message.
  bool is_named_call = true;     ///< The library wrote the epilogues.
  std::vector<Input> arguments;  ///< Views are normalised, and all on `device`.
  std::vector<Stage> stages;
  Device device;
  Settings settings;
  void* stream = nullptr;

  /// Each stage is a Program of its own, and so finds the tuning of a call that is only that stage. Only then may a
  /// stage take what another hands on as an input.
  bool runs_apart = false;
  /// With `runs_apart`, one einsum that runs in place of the first two stages, which still give the backward pass. It
  /// has the second one's results, and its epilogue gives a name to what the first hands on.
  std::optional<Stage> first_two{};
  /// If it is set, it writes the Program, and the stages only say what the results are like. It gets the outputs,
  /// and a Program whose buffers are the arguments, which are all arrays, and then those outputs.
  std::function<void(Program&, const Description&, const std::vector<ConstView>&)> forward{};
  /// If it is set, it writes the backward pass, which is otherwise derived from the stages.
  std::function<void(const BackwardPass&)> backward{};
  int kept_results = 0;  ///< So many of the results, the last ones, serve only `backward`.
  /// Where a backward pass works in slabs, each has about so many elements. Their products fill a GPU many times over.
  std::int64_t slab_elements = std::int64_t{1} << 26;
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
