#include "epilogue/subscripts.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"

namespace einfuse::epilogue {

namespace {

using Kind = Syntax::Kind;

constexpr std::string_view kRankedInfix = "_top";

bool is_whole_number(const Syntax& value) {
  return value.kind == Kind::kNumber && value.number.kind == HostScalar::Kind::kInteger;
}

}  // namespace

void ModeReader::note_counts(const Syntax& syntax) {
  if (syntax.kind == Kind::kCall && syntax.text.ends_with("topk") && !syntax.children.empty()) {
    const Syntax& last = syntax.children.back();
    if (last.kind == Kind::kKeyword && is_whole_number(last.children[0]))
      counts_.push_back(last.children[0].number.integer);
  }
  for (const Syntax& child : syntax.children) note_counts(child);
}

int ModeReader::ranked(std::string_view place, int parent, std::int64_t count) {
  std::vector<Ranked>& known = expression_.ranked;
  const std::string name = concat(expression_.mode_names_in(scope_)[parent], kRankedInfix, count);
  const auto number = std::ranges::find(known, name, &Ranked::name) - known.begin();
  if (number == std::ssize(known)) known.push_back({parent, count, name});
  if (scope_.extents.size() + known.size() > limits::kModes) {
    source_.fail(place, concat("each k of topk counts as a mode, and the limit is ", limits::kModes, " modes."));
  }
  return expression_.output_rank + static_cast<int>(number);
}

int ModeReader::named(std::string_view name) {
  const auto found = std::ranges::find(scope_.mode_names, name);
  if (found != scope_.mode_names.end()) return static_cast<int>(found - scope_.mode_names.begin());
  const std::size_t infix = name.rfind(kRankedInfix);
  if (!source_.internal || infix == std::string_view::npos) return -1;
  return ranked(name, named(name.substr(0, infix)), std::stoll(std::string(name.substr(infix + kRankedInfix.size()))));
}

int ModeReader::in_place_of(int mode, ModeSet present) const {
  if (contains(present, mode)) return mode;
  for (const int other : list_of(present & expression_.ranked_modes())) {
    if (expression_.origin_of(other) == mode) return other;
  }
  return mode;
}

int ModeReader::mode(const Syntax& item, ModeSet present) {
  const bool is_named = item.kind == Kind::kName || item.kind == Kind::kKeyword;
  if (const int found = is_named ? named(item.text) : -1; found >= 0) return in_place_of(found, present);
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

ModeSet ModeReader::mode_set(std::span<const Syntax> items, ModeSet present) {
  ModeSet modes = 0;
  for (const int mode : ellipsis_modes(items)) modes |= mode_bit(in_place_of(mode, present));
  for (const Syntax& item : items) {
    if (item.kind == Kind::kEllipsis) continue;
    if (item.kind == Kind::kKeyword) source_.fail(item.text, concat("unexpected keyword ", in_quotes(item.text), "."));
    const int own = mode(item, present);
    if (contains(modes, own)) source_.fail(item.text, concat("mode ", item.text, " is named twice."));
    modes |= mode_bit(own);
  }
  return modes;
}

int ModeReader::position(const Syntax& item, int mode) const {
  const Syntax& value = item.children[0];
  if (!is_whole_number(value) || value.number.integer >= extent_of(mode)) {
    source_.fail(value.text, concat("a position along mode ", item.text,
                                    " is a whole number from 0 to below its extent, ", extent_of(mode), "."));
  }
  return static_cast<int>(value.number.integer);
}

int ModeReader::count(const Syntax& item, int mode) const {
  const Syntax& value = item.children[0];
  if (!is_whole_number(value) || value.number.integer < 1 || value.number.integer > extent_of(mode)) {
    source_.fail(value.text, concat("k is a whole number, written in the text, from 1 to the extent of mode ",
                                    spelling_of(mode), ", which is ", extent_of(mode), "."));
  }
  if (value.number.integer > limits::kRanks)
    source_.fail(value.text, concat("k is over ", limits::kRanks, ", which is the limit."));
  return static_cast<int>(value.number.integer);
}

void ModeReader::check_alike(std::string_view place, ModeSet modes) const {
  for (const int mode : list_of(modes & expression_.ranked_modes())) {
    for (const int other : list_of(modes & (mode_bit(mode) - 1))) {
      if (expression_.origin_of(other) != expression_.origin_of(mode)) continue;
      source_.fail(place, concat("mode ", spelling_of(mode), " holds the ", extent_of(mode),
                                 " ranks of a topk in one value here, but ", extent_of(other),
                                 other < expression_.output_rank ? " positions of the product" : " ranks of another",
                                 " in another. Reduce one of them over it first."));
    }
  }
}

std::vector<int> ModeReader::dimensions(std::string_view name, std::span<const std::int64_t> extents,
                                        std::span<const Syntax> items) {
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
      continue;
    }
    const auto fixed = std::ranges::find(scope_.fixed, item.text, &FixedMode::name);
    const bool is_fixed = item.kind == Kind::kName && fixed != scope_.fixed.end();
    modes.push_back(is_fixed ? fixed_mode(static_cast<int>(fixed - scope_.fixed.begin())) : mode(item));
  }
  for (std::size_t dimension = 0; dimension < extents.size(); ++dimension) {
    const std::int64_t wanted = extent_of(modes[dimension]);
    if (extents[dimension] == wanted || extents[dimension] == 1) continue;
    if (modes[dimension] >= 0 && std::ranges::count(counts_, extents[dimension]) != 0) {
      modes[dimension] = ranked(name, modes[dimension], extents[dimension]);
      continue;
    }
    source_.fail(name, concat("dimension ", dimension, " of ", name, " (", shape_text(extents), ") is ",
                              extents[dimension], ", but mode ", spelling_of(modes[dimension]), " of the product (",
                              shape_text(scope_.extents), ") is ", wanted, ". It must be that, or 1 to broadcast."));
  }
  return modes;
}

}  // namespace einfuse::epilogue
