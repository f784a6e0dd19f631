// The environment variables and files that the kernel compiler and its cache use, and the reading of their text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace einfuse::cuda {

/// Empty if the variable is not set.
std::string environment(const char* name);

enum class Trust : std::uint8_t {
  kAnyFile,
  kProtectedFile,  ///< Only one that no stranger can have written: it holds code that will run.
};

/// The contents of a regular file, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::string& path, Trust trust);

/// `write_file` first writes to the path followed by this and six more characters.
inline constexpr std::string_view kPartialSuffix = ".partial-";

/// Makes the missing directories, then replaces the file in one step. Only the user can open either. Returns whether
/// it worked; a failure leaves no file behind.
bool write_file(const std::string& path, std::string_view contents);

/// Nothing unless the text is all decimal digits, and fits.
std::optional<std::uint32_t> parse_count(std::string_view digits);

/// Sixteen hexadecimal digits that tell damaged or different data apart. They do not resist a forger.
std::string checksum(std::string_view data);

}  // namespace einfuse::cuda
