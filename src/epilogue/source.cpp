#include "epilogue/source.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::epilogue {

std::ptrdiff_t Source::line_of(std::string_view place) const { return std::count(text.data(), place.data(), '\n') + 1; }

void Source::fail(std::string_view place, std::string_view message) const { throw ValueError(located(place, message)); }

void Source::fail_on_type(std::string_view place, std::string_view message) const {
  throw TypeError(located(place, message));
}

void Source::fail_on_depth(std::string_view place) const {
  fail(place, concat("operations are nested more than ", limits::kEpilogueDepth, " deep, which is the limit."));
}

std::string Source::located(std::string_view place, std::string_view message) const {
  if (internal) return std::string(message);
  constexpr std::size_t kContext = 60;
  const auto offset = static_cast<std::size_t>(place.data() - text.data());
  const std::string_view before = text.substr(0, offset);
  const std::string_view after = text.substr(offset);
  const std::string_view line = before.substr(before.find_last_of("\r\n") + 1);
  const std::string left = printable(line.substr(line.size() - std::min(line.size(), kContext)));
  const std::string right = printable(after.substr(0, std::min(after.find_first_of("\r\n"), kContext)));
  return concat("epilogue, line ", line_of(place), ", column ", characters_in(line) + 1, ": ", message, "\n  ", left,
                right, "\n  ", std::string(characters_in(left), ' '),
                std::string(std::clamp<std::size_t>(characters_in(place), 1, kContext), '^'));
}

}  // namespace einfuse::epilogue
