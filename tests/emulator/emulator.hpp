// A GPU for tests: it runs the library's kernels, compiled for the host, and ends a launch that breaks a rule.
#pragma once

#include <cstdint>
#include <string>

#include "cuda/types/gpu.hpp"
#include "einfuse/error.hpp"

namespace einfuse::emulator {

/// When an asynchronous copy lands.
enum class Completion : std::uint8_t {
  kMixed,  ///< Each cluster draws one of the others.
  kEarly,  ///< As it is issued.
  kLate,   ///< When no thread can run without it.
  kRandom,
};

struct Settings {
  std::string model = "h100";  ///< A name that cuda::named_gpu knows: it gives the capability and the shared memory.
  int multiprocessors = 4;
  Completion completion = Completion::kMixed;
  std::uint64_t seed = 1;  ///< Decides the order of clusters, warps, lanes and copies.

  /// The defaults, changed by EINFUSE_EMULATOR, such as "model=a100,multiprocessors=2,completion=late,seed=7".
  static Settings from_environment();
  [[nodiscard]] cuda::Gpu gpu() const;
};

/// A kernel or its launch broke a rule. The call that launched it throws this.
class Fault : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Makes the emulator the process's cuda:0, and starts its draws anew. Plans that exist keep their old GPU's choices.
void install(const Settings& settings = Settings::from_environment());

}  // namespace einfuse::emulator
