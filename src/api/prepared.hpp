// What lies under Plan, for the bindings, the command line and tests: runs from raw addresses, and a call's Program.
//
// A call's arguments have one order: those of its function, then those of its options struct as declared (einsum's
// inputs as listed), less those left out. `pointers` holds the arrays among them and then the outputs; `scalars` holds
// the host numbers among them, `eps` and `ignore_index` included.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/key.hpp"
#include "cuda/plan/search/planner.hpp"
#include "einfuse/plan.hpp"
#include "problem/executable.hpp"

namespace einfuse::api {

/// A call, and the outputs to prepare it for.
struct Job {
  Call call;
  std::vector<View> outputs;
};

class Prepared {
 public:
  /// A plan for each job, never from the cache. The jobs have one device and the same options. Their kernels compile
  /// side by side, and beside those of the jobs that `likely_next` gives, which is called only if something must be
  /// compiled.
  static std::vector<std::shared_ptr<const Prepared>> together(
      std::span<const Job> jobs, const std::function<std::vector<Job>()>& likely_next = {});

  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;
  ~Prepared();

  [[nodiscard]] Device device() const;
  [[nodiscard]] std::int64_t workspace_bytes() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const;
  [[nodiscard]] std::string explain() const;
  [[nodiscard]] const Path& path() const;

  /// Throws unless the call differs from the planned one in addresses, numbers and stream only.
  void check_matches(const Call& call, const std::vector<View>& outputs) const;

  /// The caller vouches for types, extents and strides. Checks counts, kinds of scalars, null, alignment (at least the
  /// planned class) and overlap, in some tens of nanoseconds where the arrays lie apart.
  void run(std::span<void* const> pointers, std::span<const HostScalar> scalars, void* workspace, void* stream) const;
  /// The same, with workspace of its own, allocated in stream order.
  void run_allocating(std::span<void* const> pointers, std::span<const HostScalar> scalars, void* stream) const;

 private:
  struct State;
  explicit Prepared(std::unique_ptr<const State> state);

  std::unique_ptr<const State> state_;
};

/// Everything that a plan fixes.
Key plan_key(const Call& call, const std::vector<View>& outputs);

/// From the bounded cache of plans, or made and added to it.
std::shared_ptr<const Prepared> cached_plan(const Call& call, const std::vector<View>& outputs);

struct RawArguments {
  std::vector<void*> pointers;
  std::vector<HostScalar> scalars;
};
RawArguments raw_arguments(const Call& call, const std::vector<View>& outputs);

/// What the call does that its author may not have meant.
std::vector<std::string> warnings_of(const Call& call);

/// Dense outputs with null addresses, of the call's result types and on its device.
std::vector<View> dense_outputs(const Call& call);

/// Needs no data and no device. The Program's pointers are `pointers`; its scalars are those of program_scalars().
Program program_of(const Call& call, const std::vector<View>& outputs);
/// One Number per scalar, with both fields set for an integer, and two for a complex one.
std::vector<Number> program_scalars(std::span<const HostScalar> scalars);

/// Times the job's plan under each of these planner options, side by side on its GPU. Returns each plan's seconds in
/// each round.
std::vector<std::vector<double>> time_plans(const Job& job, const std::vector<std::string>& options, int rounds,
                                            double turn_seconds);

/// The call's plans on every GPU model, as text.
std::string dump_plans(const Call& call, const std::vector<View>& outputs);

}  // namespace einfuse::api
