// Fails the first, second, ... last driver call of each scenario.

#include "interop/dlpack_abi.hpp"
#include "proof/sample_owners.hpp"
#include "proof/scene.hpp"
#include "proof/shared_memory.hpp"
#include "support/replay.hpp"

#include <culvert/graph/replay.hpp>
#include <culvert/interop/dlpack.hpp>
#include <culvert/memory/buffer_3d.hpp>
#include <culvert/memory/copy_batch.hpp>
#include <culvert/memory/growable_buffer.hpp>
#include <culvert/memory/pin_read_only.hpp>
#include <culvert/texture/surface.hpp>
#include <culvert/texture/tensor_map.hpp>
#include <culvert/texture/texture.hpp>

#include <functional>

using namespace testing;

namespace {

using Values = cu::Result<std::vector<int>>;

struct Supplies {
  std::shared_ptr<CountingResource> device = (require_gpu(), watched());
  std::shared_ptr<CountingResource> pinned = watched(cu::MemoryKind::pinned);
  RawStream raw;

  /// Each run must give `expected` or an error, leak nothing, and leave `raw` usable.
  void inject_faults(const std::vector<int>& expected, const std::function<Values()>& scenario) {
    const CUresult status = GENERATE(CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY);
    const HandlerLog destructors_may_report;
    // A resource gets a stream at its first use, and keeps it.
    must(Ints::uninitialized(raw.get(), 1, device));
    must(cu::PinnedBuffer<int>::uninitialized(1, pinned));
    must(cu::collect());
    DriverProbe probe;
    REQUIRE(must(scenario()) == expected);
    require_no_leak(probe);
    int errors = 0;
    for (long n = 1;; ++n) {
      probe.fail_call(n, status);
      const Values values = scenario();
      const std::string failed = probe.stop_failing();
      INFO("call " << n << " (" << failed << ") gave " << status);
      if (values || failed.empty()) {
        REQUIRE(must(values) == expected);
      } else {
        ++errors;
        must_fail(values, static_cast<cudaError_t>(status));
      }
      REQUIRE(cudaGetLastError() == cudaSuccess);
      require_no_leak(probe);
      REQUIRE(device->live + pinned->live == 0);
      must(cu::StreamRef{raw.get()}.synchronize());
      if (failed.empty()) break;
    }
    CHECK(errors > 5);
  }
};

}  // namespace

TEST_CASE_METHOD(Supplies, "work across owned streams survives any failing call",
                 "[injection][gpu]") {
  inject_faults(all(8), [&]() -> Values {
    CULVERT_ASSIGN(const auto first, cu::Stream::create());
    CULVERT_ASSIGN(const auto second, cu::Stream::create());
    CULVERT_ASSIGN(const auto event, cu::Event::create());
    CULVERT_ASSIGN(auto host, cu::PinnedBuffer<int>::from(all(7), pinned));
    CULVERT_ASSIGN(auto x, Ints::from(first, host, device));
    host = {};
    CULVERT_ASSIGN(auto y, Ints::zeros(first, length, device));
    CULVERT_TRY(assign(second, x, y));
    x = {};
    CULVERT_TRY(event.record(second));
    CULVERT_TRY(first.wait(event));
    CULVERT_TRY(add(first, 1, y));
    CULVERT_TRY(second.wait(first));
    return cu::to_vector(second, y);
  });
}

TEST_CASE_METHOD(Supplies, "Enqueues and callbacks on borrowed streams survive any failing call",
                 "[injection][gpu]") {
  const auto token = std::make_shared<int>();
  inject_faults(all(7), [&]() -> Values {
    const auto own = cu::StreamRef::per_thread();
    CULVERT_ASSIGN(auto x, Ints::from(raw.get(), all(7), device));
    CULVERT_ASSIGN(auto y, Ints::uninitialized(own, length, device));
    CULVERT_ASSIGN(auto writer, cu::Enqueue::begin(raw.get(), {cu::reads(x), cu::writes(y)}));
    CULVERT_TRY(writer.keep(token));
    CULVERT_TRY(assign(writer, x, y));
    CULVERT_TRY(writer.end());
    x = {};
    CULVERT_TRY(cu::launch_host(own, [token] {}));
    CULVERT_TRY(cu::launch_host_with_status(own, [token](const cu::Result<void>&) {}));
    CULVERT_ASSIGN(const auto reader, cu::Enqueue::begin(own, {cu::reads(y)}));
    return cu::to_vector(reader, y);
  });
  CHECK(eventually([&] { return token.use_count() == 1; }));
}

TEST_CASE_METHOD(Supplies, "a graph never lacks work, whichever call fails and is ignored",
                 "[injection][gpu]") {
  const bool raw_launches = GENERATE(false, true);
  inject_faults(all(22), [&]() -> Values {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(const auto side, cu::Stream::create());
    CULVERT_ASSIGN(auto x, Ints::zeros(stream, length, device));
    const auto body = [&]() -> cu::Result<void> {
      CULVERT_ASSIGN(auto scratch, Ints::from(stream, all(1), device));
      static_cast<void>(add(stream, 1, x));
      CULVERT_TRY(side.wait(stream));
      static_cast<void>(add(side, 10, x));
      static_cast<void>(add(stream, 1, scratch));
      return stream.wait(side);
    };
    CULVERT_ASSIGN(auto graph, cu::capture(stream, body));
    CULVERT_ASSIGN(const auto clone, graph.clone());
    CULVERT_ASSIGN(auto exec, graph.instantiate({.raw_launches = raw_launches}));
    graph = {};
    CULVERT_TRY(exec.launch(raw.get()));
    CULVERT_TRY(exec.update(clone));
    CULVERT_TRY(exec.launch(raw.get()));
    exec = {};
    return cu::to_vector(raw.get(), x);
  });
}

TEST_CASE_METHOD(Supplies, "conditional nodes survive any failing call",
                 "[injection][conditional][gpu]") {
  inject_faults(all(7), [&]() -> Values {
    CULVERT_ASSIGN(auto x, Ints::zeros(raw.get(), length, device));
    const auto from = [&](int value) {
      return [&, value](const cu::StreamRef& body) -> cu::Result<void> {
        CULVERT_ASSIGN(const auto scratch, Ints::from(body, all(value), device));
        return assign(body, scratch, x);
      };
    };
    CULVERT_ASSIGN(auto scope, cu::Capture::begin(raw.get()));
    CULVERT_ASSIGN(const auto never, cu::Condition::create(raw.get()));
    static_cast<void>(cu::capture_if_else(raw.get(), never, from(1), from(7)));
    CULVERT_ASSIGN(const auto graph, scope.end());
    CULVERT_ASSIGN(const auto exec, graph.instantiate());
    CULVERT_TRY(exec.launch(raw.get()));
    return cu::to_vector(raw.get(), x);
  });
}

TEST_CASE_METHOD(Supplies, "work in someone else's capture survives any failing call",
                 "[injection][gpu]") {
  inject_faults(all(1), [&]() -> Values {
    CULVERT_ASSIGN(auto x, Ints::zeros(raw.get(), length, device));
    RawCapture capture{raw.get()};
    CULVERT_TRY(add(raw.get(), 1, x));
    const std::unique_ptr<CUgraphExec_st, decltype(&cudaGraphExecDestroy)> exec{
        capture.instantiate(), cudaGraphExecDestroy};
    CULVERT_TRY(cu::check(cudaGraphLaunch(exec.get(), raw.get())));
    return cu::to_vector(raw.get(), x);
  });
}

TEST_CASE_METHOD(Supplies, "a staged copy survives any failing call", "[injection][gpu][threads]") {
  struct Restore {
    cu::StagingOptions before = cu::staging_options();
    ~Restore() { static_cast<void>(cu::set_staging_options(before)); }
  } const restore;
  must(cu::set_staging_options({.threads = 2, .chunk_bytes = 4096, .min_bytes = 4096}));
  std::vector<int> values(5000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int>(i);
  inject_faults(values, [&]() -> Values {
    CULVERT_ASSIGN(const auto x, Ints::from(raw.get(), values, device));
    return cu::to_vector(raw.get(), x);
  });
}

TEST_CASE_METHOD(Supplies, "modules and Resources survive any failing call", "[injection][gpu]") {
  inject_faults(all(49), [&]() -> Values {
    CULVERT_ASSIGN(const auto store, load_store_kernel());
    CULVERT_ASSIGN(const auto resources,
                   cu::Resources::create({.workspace = {.upstream = device}}));
    CULVERT_ASSIGN(auto* const handle, resources.handle<ScratchHandle>());
    CULVERT_ASSIGN(auto x, Ints::zeros(resources, length, resources.workspace()));
    CULVERT_ASSIGN(auto y, Ints::zeros(resources, length, device));
    CULVERT_TRY(cu::launch(resources, one_block, store, x));
    CULVERT_TRY(cu::launch(resources, one_block, mix, length, 0, x, handle->scratch, y));
    return cu::to_vector(resources, y);
  });
}

TEST_CASE_METHOD(Supplies, "growing and batches survive any failing call",
                 "[injection][growable][whole_gpu][gpu]") {
  must(cu::CopyBatch::preload(raw.get()));
  inject_faults(all(5), [&]() -> Values {
    constexpr int large = 9 << 20;
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(auto cache, cu::GrowableBuffer<int>::create(stream, large));
    CULVERT_TRY(cache.resize(stream, length));
    CULVERT_TRY(add(stream, 5, cache));
    if (const auto grown = cache.resize(raw.get(), large); !grown) {
      CHECK(cache.size() == length);
      return grown.error();
    }
    CULVERT_ASSIGN(auto x, Ints::uninitialized(stream, length, device));
    cu::CopyBatch batch;
    for (int i = 0; i < length; i += 8) batch.add(cache.subspan(i, 8), x.subspan(i, 8));
    CULVERT_TRY(cu::copy(stream, batch));
    CULVERT_TRY(cache.resize(stream, 0));
    return cu::to_vector(stream, x);
  });
}

TEST_CASE_METHOD(Supplies, "arrays and their descriptors survive any failing call",
                 "[injection][array][whole_gpu][gpu]") {
  const bool has_tensor_maps = must(cu::Device{0}.compute_capability()).major >= 9;
  inject_faults(all(6), [&]() -> Values {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(const auto volume, cu::Buffer3D<int>::filled(stream, 8, 8, 2, 6, device));
    CULVERT_ASSIGN(auto image, cu::Array<int>::from(stream, {8, 8}, volume.slice(1)));
    CULVERT_ASSIGN(auto mipmap,
                   cu::Array<int>::zeros(raw.get(), {.width = 16, .height = 16, .levels = 2}));
    CULVERT_ASSIGN(const auto texture, cu::Texture<int>::create(image));
    CULVERT_ASSIGN(const auto surface, cu::Surface<int>::create(mipmap, 1));
    if (has_tensor_maps) CULVERT_TRY(cu::TensorMap::create(volume, {.tile = {8, 8, 1}}));
    CULVERT_TRY(cu::copy(raw.get(), image, mipmap.level(1)));
    return cu::to_vector(raw.get(), mipmap.level(1));
  });
}

TEST_CASE_METHOD(Supplies, "lending and taking a tensor survive any failing call",
                 "[injection][dlpack][gpu]") {
  inject_faults(all(3), [&]() -> Values {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(auto x, Ints::filled(stream, length, 3, device));
    CULVERT_ASSIGN(auto* const tensor, cu::to_dlpack<dlpack::Versioned>(stream, x, raw.get()));
    x = {};
    const auto taken = cu::from_dlpack<int>(raw.get(), tensor);
    if (taken) return cu::to_vector(stream, *taken);
    tensor->deleter(tensor);
    return taken.error();
  });
}

TEST_CASE_METHOD(Supplies, "new pools and read-only memory survive any failing call",
                 "[injection][whole_gpu][gpu]") {
  const bool is_shareable = cu::PoolResource::create({.shareable = true}).has_value();
  const bool has_managed = cu::PoolResource::create({.kind = cu::MemoryKind::managed}).has_value();
  inject_faults(all(9), [&]() -> Values {
    CULVERT_ASSIGN(const auto pool, cu::PoolResource::create({.shareable = is_shareable}));
    CULVERT_ASSIGN(const auto table, cu::pin_read_only(std::vector<int>(1 << 18, 9)));
    CULVERT_ASSIGN(auto x, Ints::uninitialized(raw.get(), length, pool));
    CULVERT_TRY(cu::copy(raw.get(), table.subspan(0, length), x));
    if (!has_managed) return cu::to_vector(raw.get(), x);
    CULVERT_ASSIGN(const auto managed, cu::PoolResource::create({.kind = cu::MemoryKind::managed}));
    CULVERT_ASSIGN(auto y, cu::ManagedBuffer<int>::uninitialized(length, managed));
    CULVERT_TRY(assign(raw.get(), x, y));
    return cu::to_vector(raw.get(), y);
  });
}

TEST_CASE_METHOD(Supplies, "importing from a pool survives any failing call",
                 "[injection][ipc][whole_gpu][gpu]") {
  const SharedMemory exported{all(4)};
  if (!exported.is_supported()) SKIP("this system cannot share a pool");
  inject_faults(all(4), [&]() -> Values {
    CULVERT_ASSIGN(const auto handle, cu::export_memory(exported.buffer));
    CULVERT_ASSIGN(auto pool, cu::import_pool(exported.descriptor));
    CULVERT_ASSIGN(auto first, cu::import_memory<int>(pool, handle));
    CULVERT_ASSIGN(const auto second, cu::import_memory<int>(pool, handle));
    pool = {};
    first = {};
    return cu::to_vector(raw.get(), second);
  });
}

TEST_CASE_METHOD(Supplies, "a Replay survives any failing call", "[injection][gpu]") {
  inject_faults(all(1 + 2 + 3 + 4), [&]() -> Values {
    CULVERT_ASSIGN(const auto stream, cu::Stream::create());
    CULVERT_ASSIGN(auto x, Ints::zeros(stream, length, device));
    cu::Replay replay{stream, trusting};
    for (int round = 1; round <= 4; ++round) {
      CULVERT_ASSIGN(auto y, Ints::uninitialized(stream, length, device));
      CULVERT_TRY(replay.run([&](cu::Recorder& recorder) -> cu::Result<void> {
        CULVERT_TRY(cu::copy(recorder, x, y));
        return cu::launch(recorder, one_block, scale, length, 1, round, y, x);
      }));
    }
    return cu::to_vector(stream, x);
  });
}
