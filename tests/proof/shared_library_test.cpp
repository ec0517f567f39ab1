#include "support/lifetimes.hpp"

#if !defined(_WIN32)

#include "proof/programs/plugins.hpp"

#include <dlfcn.h>

using namespace testing;

namespace {

struct Library {
  explicit Library(const char* path) : handle(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (handle == nullptr) FAIL(dlerror());
    calls = *reinterpret_cast<const Plugin* (*)()>(dlsym(handle, "plugin"))();
  }

  void* handle;
  Plugin calls{};
};

}  // namespace

TEST_CASE("a program and the libraries that it loads share Culvert's state", "[libraries]") {
  const Library maker{MAKER_LIBRARY};
  const Library user{USER_LIBRARY};
  int value = 0;
  auto buffer = must(cu::HostBuffer<int>::adopt(&value, 1, [](int*) {}, cu::ReleaseMode::blocking));
  const std::size_t before = cu::pending_releases();
  buffer = {};
  CHECK(cu::pending_releases() == before + 1);
  CHECK(maker.calls.pending_releases() == before + 1);
  CHECK(user.calls.pending_releases() == before + 1);
  must(cu::collect());
}

TEST_CASE("owners pass between hidden libraries, and outlive the dlclose of their maker",
          "[libraries][gpu][.isolated]") {
  require_gpu();
  const HandlerLog log;
  const Library maker{MAKER_LIBRARY};
  const Library user{USER_LIBRARY};
  Tally tally;
  Parcel parcel;
  maker.calls.make(parcel, tally);
  user.calls.make(parcel, tally);
  maker.calls.add_input(parcel);
  REQUIRE(dlclose(maker.handle) == 0);

  const auto finished = user.calls.finish(std::move(parcel));
  CHECK(finished == std::vector{102, 104, 106, 108});
  CHECK(tally.callbacks == 2);
  CHECK(eventually([&] { return cu::collect() && tally.deleted + tally.closures_destroyed == 2; }));
  CHECK(HandlerLog::messages().empty());
}

#endif
