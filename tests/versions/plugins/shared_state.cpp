// A host with a build of the library inside, and a plugin of the same release.
//
//   host_<build> local|global <plugin> [<plugin of another release, loaded first>]

#include "host.hpp"

#include <exception>

namespace {

void expect_shared(const Library& one, const Library& other) {
  int released = 0;
  one.defer_release(released);
  expect(other.pending_releases() == 1, "one counts the other's deferred release");
  other.collect();
  expect(released == 1 && one.pending_releases() == 0, "and finishes it");

  static std::vector<std::string> log;
  log.clear();
  other.log_errors(log);
  one.report_error("a wrong turn");
  expect(log.size() == 1 && contains(log[0], "a wrong turn"), "one handles the other's error");

  static const Library* callee = nullptr;
  static bool refused = false;
  callee = &other;
  refused = false;
  one.in_callback([] {
    try {
      callee->collect();
    } catch (const std::exception&) {
      refused = true;
    }
  });
  expect(refused, "one knows that the thread is in the other's callback");
}

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 3 || argc == 4, "there are two or three arguments");
  const Library& host = *library();
  const Library* const stranger = argc == 4 ? &load(argv[3], argv[1]) : nullptr;
  int strangers_released = 0;
  if (stranger != nullptr) stranger->defer_release(strangers_released);
  const Library& plugin = load(argv[2], argv[1]);
  expect(&plugin != &host && plugin.version == host.version, "the plugin is of the host's release");

  expect_shared(host, plugin);
  expect_shared(plugin, host);
  if (stranger == nullptr) return 0;

  expect(strangers_released == 0, "the other release's work was left alone");
  stranger->collect();
  expect(strangers_released == 1, "it is still there to be finished");
  expect_apart(host, *stranger);
  expect_apart(*stranger, plugin);
}
