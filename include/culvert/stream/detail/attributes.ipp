#pragma once

#include <culvert/stream/attributes.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

namespace detail {

CULVERT_DETAIL_BODY Result<void> check_window(const AccessPolicyWindow& window,
                                              std::size_t most_bytes, const Call& call) {
  if (const bool valid = window.hit_ratio >= 0 && window.hit_ratio <= 1; !valid) {
    return call.invalid({"the hit ratio ", double{window.hit_ratio}, " is outside 0 to 1"});
  }
  if (window.miss == CachePolicy::persisting) {
    return call.invalid({"the policy for misses must be normal or streaming, not persisting"});
  }
  if (window.data == nullptr && window.bytes != 0) {
    return call.invalid({"the window is null but not empty"});
  }
  if (window.bytes <= most_bytes) return {};
  return call.invalid(
      {"a window of ", window.bytes, " bytes exceeds this device's limit of ", most_bytes});
}

/// Runs `body(StreamAccess&)`, unseen by captures of other streams.
template <class Body>
Result<void> with_attributes(const StreamRef& stream, const Call& call, Body&& body) {
  StreamAccess access{Internals::sink(stream), call};
  CULVERT_DETAIL_TRY(access.open());
  if (access.is_capturing()) {
    return call.refused_in_capture("read and set a stream's attributes before it begins");
  }
  const RelaxedScope relaxed;
  return body(access);
}

inline Result<CUstreamAttrValue> read_attribute(const StreamRef& stream, CUstreamAttrID which,
                                                const Call& call) {
  CUstreamAttrValue value{};
  CULVERT_DETAIL_TRY(with_attributes(stream, call, [&](const StreamAccess& access) {
    return call(driver().StreamGetAttribute(access.stream, which, &value));
  }));
  return value;
}

}  // namespace detail

CULVERT_DETAIL_BODY Result<void> set_access_policy(const StreamRef& stream,
                                                   const AccessPolicyWindow& window,
                                                   Location where) {
  const detail::Call call{"set_access_policy", where};
  return detail::with_attributes(stream, call, [&](detail::StreamAccess& access) -> Result<void> {
    CULVERT_DETAIL_ASSIGN(const int most_bytes, Device{access.context->device}.attribute(
                                                    cudaDevAttrMaxAccessPolicyWindowSize, where));
    CULVERT_DETAIL_TRY(detail::check_window(window, static_cast<std::size_t>(most_bytes), call));
    CUstreamAttrValue value{};
    value.accessPolicyWindow = {const_cast<void*>(window.data), window.bytes, window.hit_ratio,
                                static_cast<CUaccessProperty>(window.hit),
                                static_cast<CUaccessProperty>(window.miss)};
    return call(detail::driver().StreamSetAttribute(
        access.stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value));
  });
}

CULVERT_DETAIL_BODY Result<AccessPolicyWindow> access_policy(const StreamRef& stream,
                                                             Location where) {
  CULVERT_DETAIL_ASSIGN(const CUstreamAttrValue value,
                        detail::read_attribute(stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW,
                                               {"access_policy", where}));
  const CUaccessPolicyWindow& window = value.accessPolicyWindow;
  return AccessPolicyWindow{window.base_ptr, window.num_bytes, window.hitRatio,
                            static_cast<CachePolicy>(window.hitProp),
                            static_cast<CachePolicy>(window.missProp)};
}

CULVERT_DETAIL_BODY Result<void> set_sync_policy(const StreamRef& stream, SyncPolicy policy,
                                                 Location where) {
  const detail::Call call{"set_sync_policy", where};
  if (policy < SyncPolicy::automatic || policy > SyncPolicy::block) {
    return call.invalid({static_cast<int>(policy), " is not a SyncPolicy"});
  }
  return detail::with_attributes(stream, call, [&](const detail::StreamAccess& access) {
    CUstreamAttrValue value{};
    value.syncPolicy = static_cast<CUsynchronizationPolicy>(policy);
    return call(detail::driver().StreamSetAttribute(
        access.stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &value));
  });
}

CULVERT_DETAIL_BODY Result<SyncPolicy> sync_policy(const StreamRef& stream, Location where) {
  CULVERT_DETAIL_ASSIGN(const CUstreamAttrValue value,
                        detail::read_attribute(stream, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY,
                                               {"sync_policy", where}));
  int number = 0;  // Until it is set the driver gives -1, which its own enum cannot hold.
  std::memcpy(&number, &value.syncPolicy, sizeof number);
  const auto policy = static_cast<SyncPolicy>(number);
  return policy >= SyncPolicy::spin && policy <= SyncPolicy::block ? policy : SyncPolicy::automatic;
}

CULVERT_DETAIL_BODY std::string culvert_describe(CachePolicy policy) {
  if (policy == CachePolicy::normal) return "normal";
  return policy == CachePolicy::streaming ? "streaming" : "persisting";
}

CULVERT_DETAIL_BODY std::string culvert_describe(const AccessPolicyWindow& window) {
  return detail::text({"AccessPolicyWindow(", window.bytes, " bytes at ", window.data, ", ",
                       double{window.hit_ratio}, " of them ", to_string(window.hit), ", the rest ",
                       to_string(window.miss), ")"});
}

CULVERT_DETAIL_BODY std::string culvert_describe(SyncPolicy policy) {
  switch (policy) {
    case SyncPolicy::spin: return "spin";
    case SyncPolicy::yield: return "yield";
    case SyncPolicy::block: return "block";
    default: return "automatic";
  }
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
