// Reads input files, and writes results so that none is ever seen half-written.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "reference/array.hpp"

namespace einfuse::cli {

/// Throws a ValueError that names the file and the cause.
std::string read_file(const std::string& path);

/// A .npy file. A suffix such as ":bf16" gives the type of a file that holds raw elements.
reference::Array load_array(const std::string& argument);

/// Throws ValueError if the extension of `path` promises a format other than .npy, as ".npz" and ".csv" do.
void refuse_other_format(const std::string& path);

/// A file that is written under another name, and takes its own in one step.
class PendingFile {
 public:
  /// Throws ValueError if the file cannot be made, or exists and may not be replaced.
  PendingFile(const std::string& path, bool replace);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  /// With links resolved.
  [[nodiscard]] const std::string& path() const { return path_; }
  /// These throw DeviceError.
  void write(std::initializer_list<std::string_view> pieces);
  void commit();

 private:
  std::string path_;
  std::string partial_path_;
  bool replace_;
};

}  // namespace einfuse::cli
