#pragma once

// What two shared libraries, each with its own copy of Culvert and of the runtime, hand each other.

#include <culvert/culvert.hpp>

#include <atomic>
#include <vector>

struct Parcel {
  culvert::Stream stream;
  culvert::Buffer<int> input;
  culvert::Buffer<int> total;
  culvert::GraphExec exec;
};

/// What becomes of the maker's objects, kept by the program.
struct Tally {
  std::atomic<int> callbacks{0};
  std::atomic<int> closures_destroyed{0};
  std::atomic<int> deleted{0};
};

/// A library's one export, named `plugin`.
struct Plugin {
  void (*make)(Parcel&, Tally&);
  void (*add_input)(Parcel&);
  std::vector<int> (*finish)(Parcel);
  std::size_t (*pending_releases)();
};

#define EXPORTED extern "C" __attribute__((visibility("default")))
