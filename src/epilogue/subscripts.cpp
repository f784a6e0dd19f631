#include "epilogue/subscripts.hpp"

#include <algorithm>

#include "core/quoting.hpp"
#include "core/text.hpp"

namespace einfuse::epilogue {

using Kind = Syntax::Kind;

int ModeReader::mode(const Syntax& item) const {
  const bool is_named = item.kind == Kind::kName || item.kind == Kind::kKeyword;
  const auto found = std::ranges::find(scope_.mode_names, item.text);
  if (is_named && found != scope_.mode_names.end()) return static_cast<int>(found - scope_.mode_names.begin());
  const std::string known =
      scope_.mode_names.empty() ? "The spec has none." : concat("The spec's are ", join(scope_.mode_names, ", "), ".");
  source_.fail(item.text, is_named ? concat(in_quotes(item.text), " is not an output mode. ", known)
                                   : concat("expected the name of an output mode. ", known));
}

std::vector<int> ModeReader::ellipsis_modes(std::span<const Syntax> items) const {
  bool seen = false;
  for (const Syntax& item : items) {
    if (item.kind != Kind::kEllipsis) continue;
    if (seen) source_.fail(item.text, "\"...\" may stand only once in a list of modes.");
    seen = true;
  }
  if (!seen) return {};
  return list_of(items.size() == 1 ? scope_.all_modes() : scope_.ellipsis.value_or(0));
}

ModeSet ModeReader::mode_set(std::span<const Syntax> items) const {
  ModeSet modes = set_of(ellipsis_modes(items));
  for (const Syntax& item : items) {
    if (item.kind == Kind::kEllipsis) continue;
    if (item.kind == Kind::kKeyword) source_.fail(item.text, concat("unexpected keyword ", in_quotes(item.text), "."));
    if (contains(modes, mode(item))) source_.fail(item.text, concat("mode ", item.text, " is named twice."));
    modes |= mode_bit(mode(item));
  }
  return modes;
}

int ModeReader::position(const Syntax& item) const {
  const std::int64_t extent = scope_.extents[mode(item)];
  const Syntax& value = item.children[0];
  if (value.kind != Kind::kNumber || value.number.kind != HostScalar::Kind::kInteger ||
      value.number.integer >= extent) {
    source_.fail(value.text, concat("a position along mode ", item.text,
                                    " is a whole number from 0 to below its extent, ", extent, "."));
  }
  return static_cast<int>(value.number.integer);
}

std::vector<int> ModeReader::dimensions(std::string_view name, std::span<const std::int64_t> extents,
                                        std::span<const Syntax> items) const {
  const std::vector<int> ellipsis = ellipsis_modes(items);
  const std::size_t named = items.size() - std::ranges::count(items, Kind::kEllipsis, &Syntax::kind);
  if (extents.size() < named || extents.size() > named + ellipsis.size()) {
    const std::string has = concat(name, " (", shape_text(extents), ") has ", counted(extents.size(), "dimension"));
    const std::string_view takes = source_.internal ? ", but the call takes " : ", but its subscript names ";
    const bool at_most = extents.size() > named && !ellipsis.empty();
    source_.fail(name, concat(has, takes, at_most ? "at most " : "", at_most ? named + ellipsis.size() : named, "."));
  }
  std::vector<int> modes;
  for (const Syntax& item : items) {
    if (item.kind == Kind::kEllipsis) {
      modes.insert(modes.end(), ellipsis.end() - static_cast<int>(extents.size() - named), ellipsis.end());
    } else {
      modes.push_back(mode(item));
    }
  }
  check_extents(name, extents, modes);
  return modes;
}

void ModeReader::check_extents(std::string_view name, std::span<const std::int64_t> extents,
                               std::span<const int> modes) const {
  for (std::size_t dimension = 0; dimension < extents.size(); ++dimension) {
    const std::int64_t wanted = scope_.extents[modes[dimension]];
    if (extents[dimension] == wanted || extents[dimension] == 1) continue;
    source_.fail(name,
                 concat("dimension ", dimension, " of ", name, " (", shape_text(extents), ") is ", extents[dimension],
                        ", but mode ", scope_.mode_names[modes[dimension]], " of the product (",
                        shape_text(scope_.extents), ") is ", wanted, ". It must be that, or 1 to broadcast."));
  }
}

}  // namespace einfuse::epilogue
