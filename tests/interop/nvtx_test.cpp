#include "support/tracking_log.hpp"

#include <culvert/interop/nvtx.hpp>
#include <culvert/memory/buffer.hpp>
#include <culvert/memory/memory_tracker.hpp>
#include <culvert/memory/read_back.hpp>
#include <culvert/stream/stream.hpp>

using namespace testing;

namespace {

std::string profile;
cudaStream_t named = nullptr;

int on_push(const char* name) {
  profile += std::string{"<"} + name;
  return 0;
}
int on_pop() {
  profile += ">";
  return 0;
}
void on_name(cudaStream_t stream, const char* name) {
  named = stream;
  profile += name;
}

/// Listens to NVTX as a profiler does.
int attach(NvtxGetExportTableFunc_t get_table) {
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  const auto listen = [&](NvtxCallbackModule part, int id, auto* listener) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    callbacks->GetModuleFunctionTable(part, &table, &size);
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(listener);
  };
  listen(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, on_push);
  listen(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop, on_pop);
  listen(NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_NameCudaStreamA, on_name);
  return 1;
}

/// NVTX looks for a profiler once, at its first call.
void start_profile() {
  InitializeInjectionNvtx2_fnptr = attach;
  profile.clear();
}

}  // namespace

TEST_CASE("a profiler sees ranges open and close", "[nvtx]") {
  start_profile();
  {
    const cu::NvtxRange outer{"outer"};
    const cu::NvtxRange inner{"inner"};
    CHECK(profile == "<outer<inner");
  }
  CHECK(profile == "<outer<inner>>");
}

TEST_CASE("a range labels a tracker's rows", "[nvtx]") {
  start_profile();
  const TrackingLog log;
  const auto tracker = must(cu::MemoryTracker::start(log.path, {.host_only = true}));
  const cu::NamedScope outer{"outer"};
  const cu::NvtxRange range{"solve"};
  must(tracker.stop());
  CHECK(log.text().ends_with(",2,\"solve\"\n"));
}

TEST_CASE("a profiler sees a stream's name", "[nvtx]") {
  start_profile();
  must(cu::name_stream(cu::StreamRef::per_thread(), "uploads"));
  CHECK(profile == "uploads");
  CHECK(named == cudaStreamPerThread);
  must_fail(cu::name_stream(cu::Stream{}, "none"), cudaErrorInvalidResourceHandle, {"empty"});
}

TEST_CASE("a created stream is named and used inside a range", "[nvtx][gpu][no_memcheck]") {
  require_gpu();
  start_profile();
  const auto stream = must(cu::Stream::create());
  {
    const cu::NvtxRange range{"copy "};
    must(cu::name_stream(stream, "uploads"));
    const auto values = must(cu::Buffer<int>::from(stream, {1, 2}));
    CHECK(must(cu::read_element(stream, values, 1)) == 2);
  }
  CHECK(profile == "<copy uploads>");
  CHECK(named == stream.native());
}
