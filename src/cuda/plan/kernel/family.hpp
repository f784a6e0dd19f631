// What differs between the product kernels of GPU generations: the main loop. They share tiles, schedules, epilogues,
// packs and split K.
#pragma once

#include <optional>
#include <vector>

#include "cuda/codegen/kernel_builder.hpp"
#include "cuda/plan/kernel/spec.hpp"

namespace einfuse::cuda {

class Family;

struct Choice {
  const Family* family = nullptr;
  Arrangement arrangement;
  KernelSpec spec;
  double seconds = 0;
};

/// A kernel while it is printed.
struct Printing {
  const Gpu& gpu;
  bool varies;  ///< One kernel serves several clusters, and so several layouts of shared memory.
  KernelBuilder& kernel;
  Members config{};
  PerSide<Members> operands{};        ///< They already say where they lie in a stage.
  std::optional<Address> segments{};  ///< The workspace of stream-K, if this launch streams.
  /// The problem's, in the kernel's order: rows, columns, batch, depth. The rows that groups sum stand there twice: see
  /// Schedule::corner in device/tile/schedule.hpp.
  std::vector<int> modes{};

  [[nodiscard]] int number_of(int mode) const;
  /// Each declares a value that only such a kernel takes at run time.
  Code size(std::int64_t value);
  Code divisor(std::int64_t value);
};

class Family {
 public:
  Family() = default;
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;
  virtual ~Family() = default;

  [[nodiscard]] virtual FamilyName name() const = 0;
  /// Whether it has an instruction for the problem's types and precision on this GPU.
  [[nodiscard]] virtual bool multiplies(const Problem& problem, const Gpu& gpu) const = 0;
  [[nodiscard]] virtual Unit unit(const Problem& problem, const Gpu& gpu) const = 0;
  [[nodiscard]] virtual bool has_clusters() const = 0;

  /// The ways in which it can read the operands as they are arranged.
  [[nodiscard]] virtual std::vector<Loaders> loaders(const Arrangement& arrangement, const Context& context) const = 0;
  /// The kernels worth trying, with no boxes and no splits yet; the elastic ones at their capacity. Ties go to the
  /// earlier.
  [[nodiscard]] virtual std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& loaders,
                                                    Breadth breadth, const Context& context) const = 0;
  /// The kernel laid out, but not yet fitted: see `lay_out` and `fit`.
  [[nodiscard]] virtual std::optional<KernelSpec> spec(const Arrangement& arrangement, const Loaders& loaders,
                                                       const Tiling& tiling, const Context& context) const = 0;

  /// Declares the loaders and the multiplier. Returns the launch's header, entry and threads, and their part of its
  /// description.
  virtual KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) const = 0;
};

}  // namespace einfuse::cuda
