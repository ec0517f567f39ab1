// The library that stays, and uses and destroys what the other made.

#include "plugins.hpp"

namespace cu = culvert;

namespace {

void make(Parcel& parcel, Tally& /*tally*/) {
  parcel.stream.synchronize().value();  // Its first call is on a stream that it did not make.
  parcel.input = cu::Buffer<int>::from(parcel.stream, {100, 100, 100, 100}).value();
}

std::vector<int> finish(Parcel parcel) {
  const auto own = cu::Stream::create().value();
  own.wait(parcel.stream).value();
  parcel.exec.launch(own).value();
  parcel.exec.launch(own).value();
  parcel.exec = {};
  return cu::to_vector(own, parcel.total).value();
}

}  // namespace

EXPORTED const Plugin* plugin() {
  static const Plugin exported{make, nullptr, finish, cu::pending_releases};
  return &exported;
}
