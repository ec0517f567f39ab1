#pragma once

#include <culvert/core/detail/list.hpp>
#include <culvert/stream/stream_ref.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

/// Worker streams that have waited for a main stream, which waits for them in turn at `join` or at
/// the end of the scope. Made by `Resources::fork`. Neither step blocks the host, and in a capture
/// they become branches of the graph. A borrowed main stream must outlast it.
class Fork {
 public:
  /// Leaves `other` joined.
  Fork(Fork&& other) noexcept = default;
  Fork& operator=(Fork&&) = delete;
  /// Joins, if that is still to do.
  ~Fork();

  /// @name The workers, as in std::vector. There are none after `join`.
  /// @{
  [[nodiscard]] std::size_t size() const noexcept { return workers_.size(); }
  [[nodiscard]] const StreamRef* begin() const noexcept { return workers_.data(); }
  [[nodiscard]] const StreamRef* end() const noexcept { return begin() + size(); }
  /// @}

  /// The worker for task number `task`: they take turns. After `join` it is an empty stream.
  StreamRef operator[](std::size_t task) const noexcept;

  /// Makes the main stream wait for the workers' work so far. Does nothing the second time.
  Result<void> join(Location where = Location::current());

 private:
  friend class Resources;
  friend std::string culvert_describe(const Fork& scope);

  Fork(StreamRef main_stream, Location where) noexcept
      : main_(std::move(main_stream)), where_(where) {}

  Result<void> add(const StreamRef& worker);

  StreamRef main_;
  detail::List<StreamRef> workers_;
  Location where_;
};

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert

#if defined(CULVERT_DETAIL_BODIES)
#include <culvert/resources/detail/fork.ipp>
#endif
