#include "machine/fibre.hpp"

#include <sys/mman.h>

#include <boost/context/detail/fcontext.hpp>
#include <vector>

#include "einfuse/error.hpp"

namespace einfuse::emulator {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t kStackBytes = 512 << 10;
constexpr std::size_t kGuardBytes = 64 << 10;

thread_local bool in_fibre = false;

/// Stacks stay mapped for the next launch. Only the pages that a kernel touches take memory.
char* stack_top(int slot) {
  static std::vector<char*> tops;
  while (tops.size() <= slot) {
    void* memory = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0) {
      throw DeviceError("the emulator cannot map a thread's stack");
    }
    // Staggered tops keep the threads' frames out of each other's cache sets.
    tops.push_back(static_cast<char*>(memory) + kGuardBytes + kStackBytes - tops.size() % 64 * 448);
  }
  return tops[slot];
}

}  // namespace

void Fibre::start(int slot, void (*function)()) {
  function_ = function;
  other_side_ = context::make_fcontext(stack_top(slot), kStackBytes - kGuardBytes, [](context::transfer_t from) {
    auto* self = static_cast<Fibre*>(from.data);
    self->other_side_ = from.fctx;
    self->function_();
    self->pause();
  });
}

void Fibre::resume() {
  in_fibre = true;
  other_side_ = context::jump_fcontext(other_side_, this).fctx;
  in_fibre = false;
}

bool Fibre::inside() { return in_fibre; }

void Fibre::pause() { other_side_ = context::jump_fcontext(other_side_, nullptr).fctx; }

}  // namespace einfuse::emulator
