#include "einfuse/plan.hpp"

#include "api/description.hpp"
#include "api/prepared.hpp"

namespace einfuse {

void Call::run(const std::vector<View>& outputs) const {
  const api::RawArguments raw = api::raw_arguments(*this, outputs);
  api::cached_plan(*this, outputs)->run_allocating(raw.pointers, raw.scalars, description_->stream);
}

Plan::Plan(const Call& call, const std::vector<View>& outputs) : prepared_(api::cached_plan(call, outputs)) {}

std::int64_t Plan::workspace_bytes() const { return prepared_->workspace_bytes(); }

std::string Plan::explain() const { return prepared_->explain(); }

std::vector<std::vector<int>> Plan::path() const { return prepared_->path(); }

void Plan::run(const Call& call, const std::vector<View>& outputs, void* workspace) const {
  prepared_->check_matches(call, outputs);
  const api::RawArguments raw = api::raw_arguments(call, outputs);
  prepared_->run(raw.pointers, raw.scalars, workspace, call.description().stream);
}

}  // namespace einfuse
