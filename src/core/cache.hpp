// A bounded cache that threads share.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "core/fork_guard.hpp"
#include "core/key.hpp"

namespace einfuse {

/// When it is full, the value that was used longest ago goes. Values are made outside its lock, so a thread that finds
/// its value never waits for one that makes another.
template <class Held>
class Cache {
 public:
  /// It is never destroyed: other threads and other static objects may still make calls while the process exits.
  static Cache& lasting(std::size_t capacity) { return *new Cache(capacity); }

  /// Null if there is none.
  std::shared_ptr<Held> find(const Key& key) {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    const auto found = places_.find(key.bytes());
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  /// Returns the value, which replaces any other of that key.
  std::shared_ptr<Held> insert(const Key& key, std::shared_ptr<Held> value) {
    Entries dropped;  // They are destroyed outside the lock.
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    const auto drop = [&](typename Entries::iterator entry) {
      places_.erase(entry->key);
      dropped.splice(dropped.end(), entries_, entry);
    };
    if (const auto found = places_.find(key.bytes()); found != places_.end()) drop(found->second);
    if (entries_.size() == capacity_) drop(std::prev(entries_.end()));
    entries_.push_front({key.bytes(), value});
    places_.emplace(entries_.front().key, entries_.begin());
    return value;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Held> value;
  };
  using Entries = std::list<Entry>;

  explicit Cache(std::size_t capacity) : capacity_(capacity) {}

  std::size_t capacity_;
  std::mutex mutex_;
  Entries entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, typename Entries::iterator> places_;
};

}  // namespace einfuse
