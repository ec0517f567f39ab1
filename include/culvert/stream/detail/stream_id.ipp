#pragma once

#include <culvert/stream/stream_ref.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<std::uint64_t> StreamRef::id(Location where) const {
  detail::StreamAccess access{sink(), {"Stream::id", where}};
  CULVERT_DETAIL_TRY(access.open());
  if (access.is_capturing()) return access.call.refused_in_capture("asking would invalidate it");
  unsigned long long value = 0;
  CULVERT_DETAIL_TRY(access.call(detail::driver().StreamGetId(access.stream, &value)));
  return std::uint64_t{value};
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE
