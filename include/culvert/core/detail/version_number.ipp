#pragma once

#include <culvert/core/version_number.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY std::string culvert_describe(VersionNumber version) {
  return detail::text({version.major, ".", version.minor});
}

CULVERT_DETAIL_BODY Result<VersionNumber> driver_version(Location where) {
  const detail::Call call{"driver_version", where};
  int encoded = 0;
  CULVERT_DETAIL_TRY(culvert::check(cudaDriverGetVersion(&encoded), call.operation, where));
  if (encoded == 0) return call.fail(cudaErrorInsufficientDriver);
  return detail::decode_version(encoded);
}

CULVERT_DETAIL_BODY Result<VersionNumber> runtime_version(Location where) {
  int encoded = 0;
  CULVERT_DETAIL_TRY(culvert::check(cudaRuntimeGetVersion(&encoded), "runtime_version", where));
  return detail::decode_version(encoded);
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
