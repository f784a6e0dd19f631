// A function with a stack of its own, which runs until it chooses to pause.
#pragma once

namespace einfuse::emulator {

class Fibre {
 public:
  /// Fibres of one `slot` share a stack, so only the last one started may run. A fibre can be dropped while it is
  /// paused: nothing on its stack is destroyed. `function` must not throw.
  void start(int slot, void (*function)());

  /// From outside: runs the fibre until it pauses or its function returns.
  void resume();
  /// From inside.
  void pause();

  /// Whether the caller runs in a fibre.
  static bool inside();

 private:
  void (*function_)() = nullptr;
  void* other_side_ = nullptr;
};

}  // namespace einfuse::emulator
