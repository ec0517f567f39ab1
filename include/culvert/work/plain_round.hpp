#pragma once

#include <culvert/work/destination.hpp>
#include <culvert/work/open_round.hpp>

#include <mutex>
#include <span>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {
namespace detail {

/// A round of a `Replay` that has no promise. Its work takes the stream's own paths, so it cannot
/// differ from the plain loop. This adds only `Recorder::touching`, and the round's first error.
class PlainRound : RunningBody {
 public:
  PlainRound() noexcept : RunningBody{&disown_declared} {}

  void begin(const Sink& stream, Location where) noexcept {
    where_ = where;
    sink_ = stream;
    sink_.round = this;
    outcome_ = {};
    around = std::exchange(innermost_body(), static_cast<RunningBody*>(this));
  }
  void end() noexcept {
    innermost_body() = around;
    sink_ = {};
    forget_declared();
  }
  [[nodiscard]] bool is_open() const noexcept { return sink_.round != nullptr; }

  /// For one call, which ends the declaration of the call before it.
  [[nodiscard]] const Sink& next_sink() noexcept {
    if (is_applied_) forget_declared();
    return sink_;
  }

  /// Each operation of the next call admits `uses` along with its own.
  void declare(std::span<const Use> uses) {
    if (is_applied_) forget_declared();
    for (const Use& use : uses) {
      declared_.push_back(use);
      if (is_owner_error(use.owner)) {
        note_failure(explain_owner_error(use.owner, {"Recorder::touching", where_}));
      } else if (use.owner != nullptr) {
        owners_.push_back(Ref<Block>{use.owner});
      }
    }
  }
  [[nodiscard]] bool declares() const noexcept { return !declared_.empty(); }
  [[nodiscard]] std::span<const Use> apply_declared() noexcept {
    is_applied_ = true;
    return declared_.view();
  }

  /// Keeps only the first error. Safe from several threads, as the stream is.
  void note_failure(const Error& error) {
    const std::scoped_lock lock{mutex_};
    if (outcome_) outcome_ = error;
  }
  [[nodiscard]] const Result<void>& outcome() const noexcept { return outcome_; }

 private:
  /// Has the declaration know `block` by its address alone.
  static void disown_declared(RunningBody& body, Tracked& block) noexcept {
    auto& self = static_cast<PlainRound&>(body);
    disown(self.declared_, block);
    self.owners_.erase_if([&block](const Ref<Block>& owner) { return owner.get() == &block; });
  }

  void forget_declared() noexcept {
    is_applied_ = false;
    declared_.clear();
    owners_.clear();
  }

  Sink sink_;
  Location where_ = Location::current();
  List<Use> declared_;
  List<Ref<Block>> owners_;
  bool is_applied_ = false;
  std::mutex mutex_;
  Result<void> outcome_;
};

}  // namespace detail
}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
