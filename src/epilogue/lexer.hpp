// Cuts an epilogue into tokens.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "einfuse/view.hpp"
#include "epilogue/source.hpp"

namespace einfuse::epilogue {

struct Token {
  enum class Kind : std::uint8_t {
    kName,
    kNumber,
    kSymbol,
    kBreak,  ///< ';', or a line end outside all brackets.
    kEnd,
  };
  Kind kind = Kind::kEnd;
  std::string_view text;  ///< A piece of the source.
  HostScalar number{};
};

/// The last token is the only kEnd.
std::vector<Token> tokenize(const Source& source);

bool is_name(std::string_view text);

}  // namespace einfuse::epilogue
