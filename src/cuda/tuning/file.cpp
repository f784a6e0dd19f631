#include "cuda/tuning/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <vector>

#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "einfuse tuning ";
constexpr std::string_view kFormat = "1";
constexpr std::string_view kElsewhere = "set EINFUSE_TUNING_FILE to another path.";

std::atomic<std::uint64_t> updates = 0;

std::string last_system_error() { return std::generic_category().message(errno); }

/// Without the byte order mark, carriage returns and spaces that an editor may have added.
std::vector<std::string_view> lines_of(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string_view> lines = pieces_of(text, '\n');
  for (std::string_view& line : lines) line = line.substr(0, line.find_last_not_of("\r ") + 1);
  return lines;
}

/// An editor may drop the tab before an empty note. But where no line break follows, that tab alone shows that the
/// options were not cut short.
bool add_entry(std::string_view line, bool has_line_break, TuningFile::Entries& entries) {
  std::vector<std::string_view> fields = pieces_of(line, '\t');
  if (fields.size() == 3 && has_line_break) fields.emplace_back();
  if (fields.size() != 4) return false;
  TuningFile::Entry entry{.options = {}, .note = std::string(fields[3])};
  for (const std::string_view option : pieces_of(fields[2], ',')) {
    const std::vector<std::string_view> sides = pieces_of(option, '=');
    if (sides.size() != 2 || !entry.options.emplace(sides[0], sides[1]).second) return false;
  }
  entries[TuningFile::Key(fields[0], fields[1])] = std::move(entry);
  return true;
}

TuningFile::Entries decode(std::string_view text, const std::string& path) {
  if (text.empty()) return {};
  const auto refusal = [&](std::string_view fault, std::string_view remedy) {
    return ValueError(concat("the tuning file \"", path, "\" ", fault, ". ", remedy, ", or ", kElsewhere));
  };
  const std::vector<std::string_view> lines = lines_of(text);
  if (!lines[0].starts_with(kHeading))
    throw refusal(concat("does not begin with \"", kHeading, kFormat, "\""), "Move it");
  if (const std::string_view format = lines[0].substr(kHeading.size()); format != kFormat) {
    throw refusal(concat("has format ", format.substr(0, 16), ", but this einfuse knows format ", kFormat),
                  "Use the einfuse that wrote it");
  }
  TuningFile::Entries entries;
  for (std::size_t line = 1; line < lines.size(); ++line) {
    if (lines[line].empty() || add_entry(lines[line], line + 1 < lines.size(), entries)) continue;
    throw refusal(concat("is damaged in line ", line + 1), "Remove that line");
  }
  return entries;
}

std::string encode(const TuningFile::Entries& entries) {
  std::string text = concat(kHeading, kFormat, "\n");
  for (const auto& [key, entry] : entries) {
    std::string note = entry.note;
    std::ranges::replace_if(note, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
    text += concat(key.first, "\t", key.second, "\t", options_text(entry.options), "\t", note, "\n");
  }
  return text;
}

DeviceError cannot_write(const std::string& path, const std::string& reason) {
  return DeviceError{concat("cannot write the tuning file \"", path, "\": ", reason, ". Mend that, or ", kElsewhere)};
}

/// The right to replace a file. The lock lies on a second file, since replacing the first would shed it.
class WriteLock {
 public:
  explicit WriteLock(const std::string& path) {
    if (path.empty()) throw DeviceError("there is no home directory for the tuning file. Set EINFUSE_TUNING_FILE.");
    std::error_code error;
    const fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error) throw cannot_write(path, error.message());
    target_ = target;
    // The directory may be the kernel cache's, which is private.
    if (fs::create_directories(target.parent_path(), error)) chmod(target.parent_path().c_str(), S_IRWXU);
    for (const fs::path& part : {target.parent_path(), target}) {
      if (access(part.c_str(), W_OK) != 0 && errno != ENOENT) throw cannot_write(path, last_system_error());
    }
    descriptor_ = open(concat(target_, ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (descriptor_ < 0) throw cannot_write(path, last_system_error());
    while (flock(descriptor_, LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      const std::string reason = last_system_error();
      close(descriptor_);
      throw cannot_write(path, reason);
    }
  }
  WriteLock(const WriteLock&) = delete;
  WriteLock& operator=(const WriteLock&) = delete;
  ~WriteLock() {
    // A forked child may share the descriptor, so closing alone would not unlock.
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
  }

  /// The file, past any links.
  [[nodiscard]] const std::string& target() const { return target_; }

 private:
  std::string target_;
  int descriptor_ = -1;
};

}  // namespace

TuningFile TuningFile::from_environment() {
  if (std::string path = environment("EINFUSE_TUNING_FILE"); !path.empty()) return TuningFile(std::move(path));
  const std::string directory = DiskCache::from_environment().directory();
  return TuningFile(directory.empty() ? "" : directory + "/tuning.txt");
}

TuningFile::Entries TuningFile::read() const {
  if (access(path_.c_str(), F_OK) != 0 && errno == ENOENT) return {};
  // An entry only chooses among the planner's own kernels, so anyone may have written it.
  const std::optional<std::string> text = read_file(path_, Trust::kAnyFile);
  if (!text) {
    throw DeviceError(concat("cannot read the tuning file \"", path_,
                             "\". Check that it is a regular file that you may read, or ", kElsewhere));
  }
  return decode(*text, path_);
}

void TuningFile::require_updatable() const {
  static_cast<void>(read());
  const WriteLock lock(path_);
}

void TuningFile::update(const Key& key, const std::optional<Entry>& entry) const {
  const WriteLock lock(path_);
  Entries entries = read();
  const bool changes = entries.erase(key) > 0 || entry;
  if (entry) entries[key] = *entry;
  struct stat before{};
  const bool existed = stat(lock.target().c_str(), &before) == 0;
  if (changes && !write_file(lock.target(), encode(entries))) throw cannot_write(path_, last_system_error());
  if (changes && existed) chmod(lock.target().c_str(), before.st_mode & ACCESSPERMS);
  ++updates;
}

std::uint64_t tuning_updates() { return updates.load(); }

std::string options_text(const Overrides& options) {
  std::vector<std::string> items;
  items.reserve(options.size());
  for (const auto& [key, value] : options) items.push_back(concat(key, "=", value));
  return join(items, ",");
}

}  // namespace einfuse::cuda
