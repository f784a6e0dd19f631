#include "cli/report.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include <cstdio>
#include "cuda/jit/system.hpp"

namespace einfuse::cli {
namespace {

/// Rises when a key of the JSON changes its meaning or goes.
constexpr int kJsonFormat = 1;

void add_entries(const Report& report, nlohmann::ordered_json& object) {
  for (const Report::Entry& entry : report.entries) {
    nlohmann::ordered_json& target = object[entry.key];
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::same_as<T, std::vector<Report>>) {
            target = nlohmann::ordered_json::array();
            for (const Report& row : value) add_entries(row, target.emplace_back());
          } else {
            target = value;
          }
        },
        entry.value);
  }
}

void print(std::ostream& out, const Report::Entry& entry) {
  std::string label = entry.key;
  std::ranges::replace(label, '_', ' ');
  out << label << ':';
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::same_as<T, std::vector<Report>>) {
          for (const Report& row : value) {
            for (const Report::Entry& cell : row.entries)
              print(out << (&cell == row.entries.data() ? "\n  " : ", "), cell);
          }
          if (value.empty()) out << " none";
        } else if constexpr (std::same_as<T, Report::Lines>) {
          for (const std::string& line : value) out << "\n  " << line;
          if (value.empty()) out << " none";
        } else {
          out << ' ' << std::boolalpha << value;
        }
      },
      entry.value);
}

}  // namespace

Report& Report::add(std::string key, Value value) {
  entries.push_back({std::move(key), std::move(value)});
  return *this;
}

std::string Report::text() const {
  std::ostringstream out;
  for (const Entry& entry : entries) {
    print(out, entry);
    out << '\n';
  }
  if (passed) out << (*passed ? "Passed\n" : "Failed\n");
  return out.str();
}

std::string Report::json() const {
  nlohmann::ordered_json object{{"format", kJsonFormat}};
  add_entries(*this, object);
  if (passed) object["passed"] = *passed;
  // File names need not be UTF-8.
  return object.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

void warn(const Report::Lines& warnings) {
  for (const std::string& warning : warnings) {
    static_cast<void>(std::fprintf(stderr, "einfuse: warning: %s\n", warning.c_str()));
  }
}

Report::Lines lines_of(std::string_view text) {
  Report::Lines lines;
  for (const std::string_view line : cuda::pieces_of(text, '\n')) {
    if (!line.empty()) lines.emplace_back(line);
  }
  return lines;
}

}  // namespace einfuse::cli
