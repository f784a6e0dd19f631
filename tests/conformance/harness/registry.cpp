#include "conformance/harness/registry.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "cuda/devices.hpp"

namespace einfuse::conformance {
namespace {

/// A wrong kernel fails every case of a test; the first few say all there is to know.
constexpr int kReportsPerTest = 2;

struct Declaration {
  std::string suite;
  std::string name;
  Reach reach;
  void (*body)(int variant);
  const char* file;
  int line;
};

std::vector<Declaration>& declarations() {
  static std::vector<Declaration> all;
  return all;
}

Backend& current_backend() {
  static Backend current;
  return current;
}

class Runner : public testing::Test {
 public:
  Runner(Backend backend, void (*body)(int), int variant)
      : backend_(std::move(backend)), body_(body), variant_(variant) {}

  void TestBody() override {
    current_backend() = backend_;
    if (on_gpu() && cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
    body_(variant_);
  }

 private:
  Backend backend_;
  void (*body_)(int);
  int variant_;
};

}  // namespace

bool declare_test(const char* suite, const char* name, Reach reach, void (*body)(int), const char* file, int line) {
  declarations().push_back({suite, name, reach, body, file, line});
  return true;
}

void register_tests(const Backend& backend) {
  for (const Declaration& test : declarations()) {
    if (backend.device.kind == Device::Kind::kCpu && !test.reach.cpu && !backend.prints_plans) continue;
    const int variants = backend.emulated && !backend.prints_plans ? std::min(test.reach.emulated, test.reach.variants)
                                                                   : test.reach.variants;
    for (int variant = 0; variant < variants; ++variant) {
      const std::string name = test.name + (test.reach.variants > 1 ? "/" + std::to_string(variant) : "");
      testing::RegisterTest((backend.name + "/" + test.suite).c_str(), name.c_str(), nullptr, nullptr, test.file,
                            test.line,
                            [=, body = test.body]() -> testing::Test* { return new Runner(backend, body, variant); });
    }
  }
}

const Backend& backend() { return current_backend(); }

void fail(const std::string& message) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  if (test.result()->total_part_count() < kReportsPerTest) ADD_FAILURE_AT(test.file(), test.line()) << message;
}

void skip(const std::string& reason) { GTEST_SKIP() << reason; }

}  // namespace einfuse::conformance
