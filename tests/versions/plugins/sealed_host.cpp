// A program without Culvert in it, and three builds of sealed.cpp.
//
//   sealed_host <first> <second> <one with libstdc++'s other kind of string>

#include "host.hpp"

#include <future>

namespace {

struct Plugin {
  explicit Plugin(const char* path) : handle(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    if (handle == nullptr) expect(false, dlerror());
    state = reinterpret_cast<decltype(state)>(dlsym(handle, "state"));
  }

  void* handle;
  const void* (*state)() = nullptr;
};

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 4, "there are three arguments");
  const Plugin other_strings{argv[3]};  // It is loaded first, so it holds the list.
  const Plugin first{argv[1]};
  auto firsts = std::async(std::launch::async, first.state);
  const void* const apart = other_strings.state();
  const void* const shared = firsts.get();
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI
  expect(apart != shared, "a plugin whose strings differ has a state of its own");
#else
  static_cast<void>(apart);
#endif
  dlclose(other_strings.handle);
  dlclose(first.handle);
  expect(Plugin{argv[2]}.state() == shared, "a later plugin finds the state of a closed one");
}
