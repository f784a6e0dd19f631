// The syntax of an epilogue, before any name has a meaning.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "einfuse/view.hpp"
#include "epilogue/source.hpp"

namespace einfuse::epilogue {

struct Syntax {
  enum class Kind : std::uint8_t {
    kNumber,
    kName,
    kEllipsis,
    kOperator,   ///< One or two children.
    kCall,       ///< The children are the arguments.
    kSubscript,  ///< The first child is subscripted by the others.
    kKeyword,    ///< `text`=child.
    kTuple,
  };
  Kind kind = Kind::kName;
  std::string_view text;  ///< A piece of the source: the number, name, operator or opening bracket.
  std::vector<Syntax> children{};
  HostScalar number{};
  int depth = 1;
};

struct Script {
  std::vector<Syntax> assignments;  ///< Each is a kKeyword.
  std::vector<Syntax> results;
};

/// Text with no statement means "acc".
Script parse(const Source& source);

/// The assignments whose values reach no result, in order.
std::vector<const Syntax*> unused_assignments(const Script& script);

}  // namespace einfuse::epilogue
