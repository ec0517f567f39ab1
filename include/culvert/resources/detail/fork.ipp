#pragma once

#include <culvert/resources/fork.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Fork::~Fork() {
  if (detail::process().exiting) return;
  const Result<void> joined = join(where_);
  if (!joined && !joined.error().is_sticky()) report_error(joined.error());
}

CULVERT_DETAIL_BODY StreamRef Fork::operator[](std::size_t task) const noexcept {
  if (workers_.empty()) return detail::Internals::make<StreamRef>(detail::Sink{});
  return workers_[task % workers_.size()];
}

CULVERT_DETAIL_BODY Result<void> Fork::join(Location where) {
  Result<void> outcome;
  const auto workers = std::move(workers_);
  for (const StreamRef& worker : workers) {
    const Result<void> waited = main_.wait(worker, where);
    if (outcome) outcome = waited;
  }
  return outcome;
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Fork& scope) {
  return detail::text({"Fork(", scope.size(), " workers of ", to_string(scope.main_), ")"});
}

CULVERT_DETAIL_BODY Result<void> Fork::add(const StreamRef& worker) {
  CULVERT_DETAIL_TRY(worker.wait(main_, where_));
  workers_.push_back(worker);
  return {};
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
