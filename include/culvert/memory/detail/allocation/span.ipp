#pragma once

#include <culvert/memory/span.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(Count count) {
  return count.is_negative() ? detail::text({static_cast<std::ptrdiff_t>(count.value())})
                             : detail::text({count.value()});
}

CULVERT_DETAIL_BODY Error detail::refuse_subspan(const Tracked* owner, Count offset, Count count,
                                                 std::size_t size, Location where) {
  const Call call{"subspan", where};
  if (is_owner_error(owner)) return explain_owner_error(owner, call);
  return call.invalid({to_string(count), " elements at offset ", to_string(offset),
                       " do not fit in ", size, " elements"});
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
