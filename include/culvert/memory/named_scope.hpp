#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/core/detail/process.hpp>
#include <culvert/core/detail/text.hpp>
#include <culvert/core/print.hpp>

#include <mutex>
#include <string>

namespace culvert {

namespace detail {

/// A scope's name, and how many scopes are open on its thread. Empty and 0 stand for none.
struct ScopeLabel {
  std::string name;
  std::size_t depth = 0;
  bool operator==(const ScopeLabel&) const = default;
};

struct Scopes {
  static constexpr Part part = Part::scopes;

  struct Entry {
    std::string name;
    const Thread* thread;
  };

  /// The scope that was opened last, on any thread, and is still open.
  ScopeLabel innermost() {
    const std::scoped_lock lock{mutex};
    if (open.empty()) return {};
    ScopeLabel label{open.back()->name};
    for (const Entry* entry : open) label.depth += entry->thread == open.back()->thread ? 1U : 0U;
    return label;
  }

  std::mutex mutex;
  List<const Entry*> open;
};

}  // namespace detail

/// Names a phase of the program for as long as it lives: a `MemoryTracker` labels its rows with it.
/// Scopes nest. Calls no CUDA. `NvtxRange` is one that profilers see too.
class [[nodiscard]] NamedScope {
 public:
  /// Any text will do.
  explicit NamedScope(std::string name) : entry_{std::move(name), &detail::this_thread()} {
    const std::scoped_lock lock{scopes_.mutex};
    scopes_.open.push_back(&entry_);
  }
  ~NamedScope() {
    const std::scoped_lock lock{scopes_.mutex};
    scopes_.open.erase(&entry_);
  }
  NamedScope(const NamedScope&) = delete;
  NamedScope& operator=(const NamedScope&) = delete;

  /// As it was given.
  [[nodiscard]] const std::string& name() const noexcept { return entry_.name; }

 private:
  friend std::string culvert_describe(const NamedScope& scope) {
    return detail::text({"NamedScope(", scope.name(), ")"});
  }

  detail::Scopes& scopes_ = detail::process().parts.get<detail::Scopes>();
  detail::Scopes::Entry entry_;
};

}  // namespace culvert
