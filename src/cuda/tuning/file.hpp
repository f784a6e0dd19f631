// The tuning file: the planner options that won, by GPU model and program. docs/tuning.md gives its format.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace einfuse::cuda {

class TuningFile {
 public:
  /// A GPU's name and a program's digest.
  using Key = std::pair<std::string, std::string>;
  struct Entry {
    std::string options;  ///< As Settings::options takes them. Another release may know other names.
    std::string note{};   ///< For people.
  };
  using Entries = std::map<Key, Entry>;
  struct Contents {
    Entries entries;                  ///< Those of the good lines. Of two for one key, the later counts.
    std::vector<std::string> faults;  ///< A message for each line that is ignored, or one for the whole file.
  };

  /// An empty `path` gives a file that holds nothing and cannot be written.
  explicit TuningFile(std::string path) : path_(std::move(path)) {}
  /// EINFUSE_TUNING_FILE, or tuning.txt in the kernel cache's directory.
  static TuningFile from_environment();

  [[nodiscard]] const std::string& path() const { return path_; }

  /// A missing file has no entries and no faults.
  [[nodiscard]] Contents read() const;
  /// The same, from memory unless the file has changed since this process last read it.
  [[nodiscard]] std::shared_ptr<const Contents> current() const;
  /// Throws what `update` would, as far as can be known without changing the file.
  void require_updatable() const;
  /// Sets or removes one entry and keeps every other line, whatever other threads and processes do meanwhile. A file
  /// with a fault stays as it is: that throws ValueError, or DeviceError if it cannot be read.
  void update(const Key& key, const std::optional<Entry>& entry) const;

 private:
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string faultless_text() const;

  std::string path_;
};

/// How often this process has updated a tuning file. A cache of plans makes it part of its keys.
std::uint64_t tuning_updates();

}  // namespace einfuse::cuda
