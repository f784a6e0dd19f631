// <einfuse/version.hpp>
#include <einfuse/version.hpp>

int main() {
  constexpr std::string_view kVersion = einfuse::kVersion;
  const bool has_three_parts = kVersion.find('.') != kVersion.rfind('.');
  return has_three_parts && kVersion.find_first_of("0123456789") == 0 ? 0 : 1;
}
