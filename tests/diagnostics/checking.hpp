#pragma once

#include "support/gate.hpp"
#include "support/kernels.hpp"
#include "support/testing.hpp"

#include <culvert/culvert.hpp>

namespace testing {

/// Turns checks on for a test, and collects their reports.
class Checking {
 public:
  static constexpr int n = 64;

  explicit Checking(cu::Checks wanted) {
    require_gpu();
    cu::set_checks({});
    cu::set_checks(wanted);
    a = must(cu::Stream::create());
    b = must(cu::Stream::create());
    x = must(cu::Buffer<int>::zeros(a, n));
    must(a.synchronize());
  }
  ~Checking() {
    static_cast<void>(cu::Device{0}.synchronize());
    cu::set_checks(before_);
  }
  Checking(const Checking&) = delete;
  Checking& operator=(const Checking&) = delete;

  /// Those since the last call, one after another.
  std::string reports(std::size_t expected) {
    const std::vector<std::string> all = HandlerLog::messages();
    std::string joined;
    for (std::size_t i = taken_; i < all.size(); ++i) joined += all[i] + "\n";
    INFO(joined);
    CHECK(all.size() - std::exchange(taken_, all.size()) == expected);
    return joined;
  }

  cu::Stream a;
  cu::Stream b;
  cu::Buffer<int> x;

 private:
  cu::Checks before_ = cu::enabled_checks();
  HandlerLog log_;
  std::size_t taken_ = 0;
};

/// The caller's place, `lines` further down, as messages spell it.
inline std::string here(int lines = 0, cu::Location where = cu::Location::current()) {
  return std::string{where.file_name()} + ":" +
         std::to_string(static_cast<int>(where.line()) + lines);
}

inline void check_words(const std::string& text, std::initializer_list<std::string> words) {
  for (const std::string& word : words) {
    INFO("looking for \"" << word << "\" in: " << text);
    CHECK(contains(text, word));
  }
}

}  // namespace testing
