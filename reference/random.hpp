// The epilogue language's random numbers, as the manual defines them.
#pragma once

#include <cstdint>

#include "reference/field.hpp"

namespace einfuse::reference {

/// Over the modes of `like`. `output` has the letters of the spec's output.
Field uniform(const Field& like, std::string_view output, std::int64_t seed);
Field dropout(const Field& x, std::string_view output, double probability, std::int64_t seed);

}  // namespace einfuse::reference
