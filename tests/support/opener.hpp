#pragma once

#include <culvert/stream/flag.hpp>

namespace testing {

/// Sets a flag when the test ends, however it ends, so that no stream waits for ever.
template <class T>
class Opener {
 public:
  Opener(const culvert::BasicFlag<T>& flag, std::type_identity_t<T> value)
      : flag_(flag.share()), value_(value) {}
  ~Opener() { open(); }
  Opener(const Opener&) = delete;
  Opener& operator=(const Opener&) = delete;

  /// Sets it now, and only once.
  void open() noexcept {
    if (flag_.size() != 0) std::exchange(flag_, {}).view().store(value_);
  }

 private:
  culvert::BasicFlag<T> flag_;
  T value_;
};

}  // namespace testing
