#pragma once

/// What a build of dialect.cpp offers. No type of the standard library's crosses it.
struct Dialect {
  /// Makes calls that pass strings and containers. Returns null, or the first thing that is wrong.
  const char* (*work_on_host)();
  /// The last of {1, 2, 3}, after a way through the GPU.
  int (*work_on_gpu)();
};

extern const Dialect debug, old_abi, debug_old_abi;
