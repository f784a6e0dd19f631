// `einfuse tune`.
#pragma once

#include "cli/commands.hpp"
#include "einfuse/tune.hpp"

namespace einfuse::cli {

struct TuneFlags {
  EinsumFlags einsum;
  int candidates = TuneOptions{}.candidates;
  bool dry_run = false;
};

Report tune_command(const TuneFlags& flags);

/// The call that `explain` reads from these flags. Its arrays have no addresses.
Call described_call(const EinsumFlags& flags, Device device);

}  // namespace einfuse::cli
