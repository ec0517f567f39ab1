#pragma once

#include <culvert/kernel/enqueue.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

CULVERT_DETAIL_BODY Result<void> enqueue_call(const Target& target, const Result<void>& converted,
                                              const Footprint& footprint,
                                              const CallIdentity& identity, RawBody body) {
  return submit_to(target, "enqueue", [&](Operation& operation) -> Result<void> {
    const Call& call = operation.call;
    if (!converted) return call.fail(converted.error().code(), {converted.error().cause()});
    if (identity.code == nullptr) return call.invalid({"the function is null"});
    CULVERT_DETAIL_TRY(check_reach(footprint.uses, Accessor::kernel, *operation.context, call));
    return operation.submit(RawWork{body, RawCaller::library, &identity}, footprint);
  });
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail
