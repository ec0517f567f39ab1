#pragma once

#include <culvert/lifetime/detail/address_index.hpp>
#include <culvert/lifetime/use.hpp>
#include <culvert/stream/detail/raw_work.hpp>
#include <culvert/stream/detail/work.hpp>
#include <culvert/stream/target.hpp>

#include <initializer_list>
#include <span>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

class EventRef;
class StreamRef;

namespace detail {

class Operation;
class QuickPath;

/// What a piece of work touches.
struct Footprint {
  std::span<const Use> uses;
  bool opaque = false;  ///< It may touch more, through a raw pointer, a struct or a closure.
  Suspects suspects{};  ///< Where it may hold pointers.

  /// Whether `find_blocks` could find any block.
  [[nodiscard]] CULVERT_DETAIL_HOT bool has_addresses() const noexcept {
    bool any = suspects.count != 0;
    for (const Use& use : uses) any = any || (use.owner == nullptr && use.data != nullptr);
    return any;
  }
};

/// Reports the blocks that work reaches by address alone, under an `AddressReader`.
void find_blocks(const Footprint& footprint, AddressReader::Found found);
/// Adds those to `held`, but for any whose last reference has gone.
void retain_blocks(const Footprint& footprint, List<Ref<Block>>& held);

/// Calls `body`, which returns a `Result<void>` or nothing.
template <class Body, class... Args>
Result<void> run_body(Body&& body, Args&&... args) {
  using Returned = decltype(body(std::forward<Args>(args)...));
  constexpr bool gives_result = std::is_convertible_v<Returned, Result<void>>;
  static_assert(gives_result || std::is_void_v<Returned>,
                "culvert: the callable must return Result<void> or nothing: capture a variable to "
                "get a value out, and give a CUDA status to check()");
  if constexpr (gives_result) {
    return body(std::forward<Args>(args)...);
  } else {
    static_cast<void>(body(std::forward<Args>(args)...));
    return {};
  }
}

}  // namespace detail

/// A target that notes operations instead of enqueuing them. `Replay` hands one to its body.
/// It notes `launch`, `enqueue`, `copy`, `fill`, `launch_host` and the buffer factories. Other
/// work, such as an event, is enqueued at once, behind what was noted. An operation that fails
/// makes the round fail, even if its result is ignored.
class Recorder {
 public:
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /// Declares all that the next operation touches through raw pointers, structs or closures, so
  /// that it need not be ordered against everything. Keeps those buffers alive for it too.
  virtual Recorder& touching(std::span<const Use> uses) = 0;
  /// The same, from a braced list: `launch(r.touching({reads(a), writes(b)}), ...)`.
  Recorder& touching(std::initializer_list<Use> uses) {
    return touching(std::span{uses.begin(), uses.size()});
  }

  /// Takes what `body(cudaStream_t)` enqueues on the stream it is given as one operation. `body`
  /// runs now, and returns a `Result<void>` or nothing. Prefer `enqueue`, which is not captured
  /// anew in each round.
  template <class Body>
  Result<void> section(Body body, Location where = Location::current()) {
    return note_section([&body](CUstream stream) { return detail::run_body(body, stream); }, where);
  }

  /// Like `StreamRef::wait`: later work waits for what `event` last recorded.
  virtual Result<void> wait(const EventRef& event, Location where = Location::current()) = 0;
  /// Like `StreamRef::wait`: later work waits for the work that `other` has now.
  virtual Result<void> wait(const StreamRef& other, Location where = Location::current()) = 0;

 protected:
  /// @cond
  Recorder() = default;
  ~Recorder() = default;

  virtual void note(const detail::KernelWork& work, const detail::Footprint& footprint) = 0;
  virtual void note(const detail::CopyWork& work, const detail::Footprint& footprint) = 0;
  virtual void note(const detail::FillWork& work, const detail::Footprint& footprint) = 0;
  virtual void note(const detail::HostWork& work, const detail::Footprint& footprint) = 0;
  virtual Result<void> note(const detail::RawWork& work, const detail::Footprint& footprint,
                            detail::Operation& operation) = 0;
  virtual Result<void> note_section(detail::RawBody body, Location where) = 0;
  virtual void note_allocation(detail::Tracked& block) = 0;
  virtual void note_failure(const Error& error) = 0;
  /// The operation after `touching` is over, however many notes it made.
  virtual void end_declaration() noexcept = 0;

  detail::Sink stream_;  ///< Where the notes will go, and where buffers are allocated.
  detail::Context* context_ = nullptr;
  Result<void> outcome_;        ///< The first failure in the body.
  bool has_host_work_ = false;  ///< The round may write pageable memory.
  bool has_pageable_source_ = false;
  bool declares_ = false;  ///< `touching` came before this operation.
                           /// @endcond

 private:
  friend struct detail::Internals;
  friend class detail::Operation;
  friend class detail::QuickPath;
  friend std::string culvert_describe(const Recorder& recorder);

  /// Calls `note` through a member pointer. For a plain virtual call the compiler would optimize
  /// all of `Replay`'s recording in every file that enqueues anything, in the hope of inlining it.
  template <class Work>
  void take(const Work& work, const detail::Footprint& footprint) {
    void (Recorder::* const member)(const Work&, const detail::Footprint&) = &Recorder::note;
    (this->*member)(work, footprint);
  }

  detail::Sink sink() noexcept { return {stream_.stream, stream_.lane, this}; }
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/stream/detail/recorder.ipp>
#endif
