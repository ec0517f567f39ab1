#pragma once

#include <culvert/stream/event.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<Event> Event::recorded(const Target& target, EventOptions options,
                                                  InCapture mode) {
  const detail::Call call{"Event::recorded", target.location()};
  const auto create = [&]() -> Result<Event> {
    detail::StreamAccess access{detail::Internals::sink(target), call};
    CULVERT_DETAIL_TRY(access.open());
    if (access.context == nullptr) return call.fail(cudaErrorStreamCaptureInvalidated);
    options.device = detail::Internals::make<DeviceChoice>(&access.context->base());
    return Event::create(options, call.where);
  };
  Result<Event> event = create();
  if (!event) return detail::refuse(target, event.error());
  CULVERT_DETAIL_TRY(event->record(target, mode));
  return event;
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE
