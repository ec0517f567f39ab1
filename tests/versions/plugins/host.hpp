#pragma once

// What the programs that load plugins share. Each run is one test, since what a process has loaded
// cannot be undone.

#include "library.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

/// Ends the program unless `holds`.
inline void expect(bool holds, std::string_view what) {
  std::printf("%s: %.*s\n", holds ? "right" : "WRONG", static_cast<int>(what.size()), what.data());
  static_cast<void>(std::fflush(stdout));
  if (!holds) std::_Exit(1);
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// `scope` is "local" or "global".
inline const Library& load(const char* path, std::string_view scope) {
  void* const handle = dlopen(path, RTLD_NOW | (scope == "global" ? RTLD_GLOBAL : RTLD_LOCAL));
  if (handle == nullptr) expect(false, dlerror());
  return *reinterpret_cast<decltype(&library)>(dlsym(handle, "library"))();
}

/// Neither sees the other's deferred releases or gets its errors.
inline void expect_apart(const Library& one, const Library& other) {
  int released = 0;
  one.defer_release(released);
  expect(one.pending_releases() == 1, "a release is deferred");
  expect(other.pending_releases() == 0, "the other does not count it");
  other.collect();
  expect(released == 0, "the other does not finish it");
  one.collect();
  expect(released == 1 && one.pending_releases() == 0, "its maker finishes it");

  static std::vector<std::string> ones;
  static std::vector<std::string> others;
  ones.clear();
  one.log_errors(ones);
  other.log_errors(others);
  one.report_error("a wrong turn");
  expect(ones.size() == 1 && contains(ones[0], "a wrong turn") && others.empty(),
         "an error reaches only its maker's handler");
}
