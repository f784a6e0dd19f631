// <einfuse/error.hpp>
#include <einfuse/error.hpp>

#include "support.hpp"

namespace ef = einfuse;

template <class Thrown>
void check_class() {
  const auto raise = [] { throw Thrown(std::string("cause")); };
  CHECK(throws<Thrown>(raise));
  CHECK(throws<ef::Error>(raise));
  CHECK(throws<std::runtime_error>(raise));
  CHECK(Thrown("cause").what() == std::string("cause"));
}

int main() {
  check_class<ef::Error>();
  check_class<ef::ValueError>();
  check_class<ef::TypeError>();
  check_class<ef::DeviceError>();
  return exit_status();
}
