#pragma once

#include <culvert/stream/recorder.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY void detail::find_blocks(const Footprint& footprint,
                                             AddressReader::Found found) {
  AddressReader reader{found};
  for (const Use& use : footprint.uses) {
    if (use.owner == nullptr) reader.find(address_of(use.data));
  }
  reader.search(footprint.suspects);
}

CULVERT_DETAIL_BODY void detail::retain_blocks(const Footprint& footprint, List<Ref<Block>>& held) {
  find_blocks(footprint, [&held](Tracked& block) {
    if (block.try_retain()) held.push_back(Ref<Block>::adopt(&block));
  });
}

CULVERT_DETAIL_BODY std::string culvert_describe(const Recorder& recorder) {
  return detail::text({"Recorder(stream ", detail::describe_stream(recorder.stream_.stream), ")"});
}

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE
