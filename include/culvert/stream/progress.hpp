#pragma once

#include <culvert/core/result.hpp>

#include <string>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Whether some work is pending, done, or has failed. It does not convert to `bool`, so a test must
/// say which it means: `while (stream.progress().is_pending())`.
class Progress {
 public:
  /// From the answer of `is_complete`.
  explicit Progress(Result<bool> complete) noexcept : complete_(std::move(complete)) {}

  /// False after a failure too, so a loop on it ends.
  [[nodiscard]] bool is_pending() const noexcept { return complete_.has_value() && !*complete_; }
  /// False after a failure.
  [[nodiscard]] bool is_done() const noexcept { return complete_.has_value() && *complete_; }
  /// The failure of the work, or of the query.
  Result<void> status() const { return complete_.has_value() ? Result<void>{} : complete_.error(); }

 private:
  friend std::string culvert_describe(const Progress& progress) {
    if (!progress.complete_.has_value()) return progress.complete_.error().message();
    return progress.is_done() ? "done" : "pending";
  }

  Result<bool> complete_;
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
