#include "machine/global_memory.hpp"

#include <algorithm>
#include <span>

#include "machine/fault.hpp"

namespace einfuse::emulator {
namespace {

/// The same bytes, with positive strides in rising order and with contiguous dimensions folded into the element.
View normalised(View view) {
  for (auto& [extent, stride] : view.dimensions) {
    if (stride < 0) view.address += (extent - 1) * stride;
    stride = std::abs(stride);
  }
  std::ranges::sort(view.dimensions, {}, &View::Dimension::byte_stride);
  auto first = view.dimensions.begin();
  for (; first != view.dimensions.end() && first->byte_stride <= view.element_bytes; ++first) {
    view.element_bytes += (first->extent - 1) * first->byte_stride;
  }
  view.dimensions.erase(view.dimensions.begin(), first);
  return view;
}

GlobalAddress end_of(const View& view) {
  GlobalAddress end = view.address + view.element_bytes;
  for (const auto& [extent, stride] : view.dimensions) end += (extent - 1) * stride;
  return end;
}

void allow(u8* first, i64 bytes, std::span<const View::Dimension> dimensions, u8 bits) {
  if (dimensions.empty()) {
    for (i64 byte = 0; byte < bytes; ++byte) first[byte] |= bits;
    return;
  }
  const auto [extent, stride] = dimensions.back();
  for (i64 at = 0; at < extent; ++at) allow(first + at * stride, bytes, dimensions.first(dimensions.size() - 1), bits);
}

}  // namespace

GlobalMemory::GlobalMemory(const std::vector<View>& views) {
  std::vector<View> sorted;
  for (const View& view : views) {
    if (view.element_bytes > 0) sorted.push_back(normalised(view));
  }
  std::ranges::sort(sorted, {}, &View::address);
  for (const View& view : sorted) {
    if (regions_.empty() || view.address > regions_.back().end) regions_.push_back({.begin = view.address});
    regions_.back().end = std::max(regions_.back().end, end_of(view));
  }
  for (Region& region : regions_) {
    region.allowed.reset(static_cast<u8*>(std::calloc(region.end - region.begin, 1)));
    if (!region.allowed) throw DeviceError("the emulator has no memory for its record of the call's views");
  }
  for (const View& view : sorted) {
    const Region& region = *region_of(view.address);
    const u8 bits = static_cast<u8>(Access::kRead) | (view.writable ? static_cast<u8>(Access::kWrite) : 0);
    allow(&region.allowed[view.address - region.begin], view.element_bytes, view.dimensions, bits);
  }
}

const GlobalMemory::Region* GlobalMemory::region_of(GlobalAddress address) const {
  for (const Region& region : regions_) {
    if (address >= region.begin && address < region.end) return &region;
  }
  return nullptr;
}

void GlobalMemory::check(GlobalAddress address, i64 bytes, Access access) const {
  const Region* region = region_of(address);
  if (region == nullptr || address + bytes > region->end) refuse(address, bytes, access);
  const u8* allowed = &region->allowed[address - region->begin];
  auto bits = static_cast<u8>(access);
  for (i64 byte = 0; byte < bytes; ++byte) bits &= allowed[byte];
  if (bits == 0) refuse(address, bytes, access);
}

void GlobalMemory::refuse(GlobalAddress address, i64 bytes, Access access) const {
  const auto distance = [address](const Region& region) {
    return address < region.begin ? region.begin - address : address - std::min(address, region.end);
  };
  const auto nearest = std::ranges::min_element(regions_, {}, distance);
  const std::string place = nearest == regions_.end()
                                ? ""
                                : concat(": at byte ", static_cast<i64>(address - nearest->begin),
                                         " of an array that spans ", nearest->end - nearest->begin, " bytes");
  const bool writes = access == Access::kWrite;
  fail(writes ? "a write of " : "a read of ", bytes, " bytes of global memory lies outside the call's ",
       writes ? "outputs" : "views", " and workspace", place);
}

}  // namespace einfuse::emulator
