// A server whose threads and streams each last for a few requests.

#include "proof/random_program_parts.hpp"
#include "support/footprint.hpp"
#include "support/raw_calls.hpp"

#include <cstdlib>
#include <fstream>
#include <future>

using namespace testing;

namespace {

/// In MiB. Zero where the system does not say, and where AddressSanitizer keeps what is freed.
std::size_t host_mebibytes() {
#if !defined(__SANITIZE_ADDRESS__)
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word;) {
    if (std::size_t kibibytes = 0; word == "VmRSS:" && status >> kibibytes) return kibibytes >> 10;
  }
#endif
  return 0;
}

constexpr int weight = 5;

/// One request, on a stream of any kind, with pinned staging, a fork, and at times a graph.
Status serve(int number, const Ints& weights) {
  AnyStream any;  // The per-thread stream.
  if (number % 4 != 3) {
    CULVERT_ASSIGN(any, AnyStream::create(static_cast<StreamKind>(number % 4)));
  }
  const cu::StreamRef& stream = any.get();
  CULVERT_ASSIGN(auto staging, cu::PinnedBuffer<int>::filled(length, number));
  CULVERT_ASSIGN(auto input, Ints::from(stream, staging));
  CULVERT_ASSIGN(auto answer, Ints::zeros(stream, length));
  const auto compute = [&]() -> Status {
    CULVERT_ASSIGN(auto scratch, Ints::uninitialized(stream, std::size_t{1} << (18 + number % 5)));
    CULVERT_TRY(assign(stream, weights, scratch));
    if (any.is_exposed()) {
      CULVERT_TRY(
          cu::check(launch_raw(any.expose(), 1, length, add_to, length, 1, scratch.data())));
    } else {
      CULVERT_TRY(add(stream, 1, scratch));
    }
    return cu::launch(stream, one_block, mix, length, 0, input, scratch, answer);
  };

  if (number % 7 == 0) {
    CULVERT_ASSIGN(const auto graph, cu::capture(stream, compute, cu::CaptureMode::this_thread));
    CULVERT_ASSIGN(const auto exec, graph.instantiate());
    CULVERT_TRY(exec.launch(stream));
  } else {
    CULVERT_TRY(compute());
  }
  CULVERT_ASSIGN(const auto helper, cu::Stream::create());
  CULVERT_TRY(helper.wait(stream));
  CULVERT_TRY(cu::copy(helper, answer, staging));
  CULVERT_TRY(stream.wait(helper));
  CULVERT_TRY(stream.synchronize());
  return expect(staging[length - 1] == 7 * number + weight + 1, "the right answer");
}

struct Peak {
  std::size_t host = 0;
  std::size_t device = 0;
};

/// In each wave four new threads serve eight requests each.
Peak serve_waves(int waves, const std::vector<Ints>& table) {
  constexpr int threads = 4;
  constexpr int requests = 8;
  Peak peak;
  for (int wave = 0; wave < waves; ++wave) {
    std::vector<std::future<Status>> team;
    team.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      const int first = (wave * threads + thread) * requests;
      team.push_back(std::async(std::launch::async, [&table, first]() -> Status {
        for (int number = first; number < first + requests; ++number)
          CULVERT_TRY(serve(number, table[static_cast<std::size_t>(number) % table.size()]));
        return {};
      }));
    }
    for (auto& member : team) must(member.get());
    peak = {std::max(peak.host, host_mebibytes()), std::max(peak.device, device_mebibytes())};
  }
  return peak;
}

}  // namespace

TEST_CASE_METHOD(Stage, "a server with short-lived streams and threads stays flat in memory",
                 "[soak][footprint][threads][whole_gpu][gpu][no_memcheck]") {
  const char* const asked = std::getenv("CULVERT_SOAK_WAVES");  // NOLINT(concurrency-mt-unsafe)
  const int waves = asked != nullptr ? std::stoi(asked) : 120;
  std::vector<Ints> table(49);
  for (Ints& weights : table) weights = must(Ints::filled(stream, length, weight));
  must(stream.synchronize());
  const std::size_t idle = device_mebibytes();

  // Peaks are compared, since memory that is held back returns in batches.
  const Peak early = serve_waves(60, table);
  const Peak late = serve_waves(waves, table);
  CHECK(late.host <= early.host + 48);
  CHECK(late.device <= early.device + 384);
  CHECK(late.device <= idle + 2048);
}
