#include "interop/dlpack_abi.hpp"
#include "proof/scene.hpp"
#include "support/beside_capture.hpp"
#include "support/raw_calls.hpp"
#include "support/raw_green.hpp"

#include <culvert/interop/dlpack.hpp>
#include <culvert/memory/buffer_3d.hpp>
#include <culvert/memory/growable_buffer.hpp>

#include <future>
#include <memory>
#include <thread>

using namespace testing;
using dlpack::Versioned;

namespace {

constexpr auto invalid = cudaErrorInvalidValue;

/// A producer's tensor of 8 x 8 ints, which counts the calls of its deleter.
struct Offer {
  explicit Offer(void* data) {
    managed.dl_tensor = {data, {dlpack::cuda, 0}, 2, {0, 32, 1}, shape, strides, 0};
  }
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;
  ~Offer() = default;

  std::int64_t shape[2]{8, 8};
  std::int64_t strides[2]{8, 1};
  std::atomic<int> ends{0};
  Versioned managed{
      {1, 1}, this, [](Versioned* self) { ++static_cast<Offer*>(self->manager_ctx)->ends; }, 0, {}};
};

}  // namespace

TEST_CASE_METHOD(Stage, "a lent tensor describes its memory", "[dlpack][gpu]") {
  const auto volume = must(cu::Buffer3D<double>::zeros(stream, 5, 4, 3));
  Versioned* const lent =
      must(cu::to_dlpack<Versioned>(stream, volume.region(1, 0, 0, 4, 4, 2), other));
  const dlpack::Tensor& tensor = lent->dl_tensor;
  CHECK(tensor.data == volume.data() + 1);
  CHECK(std::vector(tensor.shape, tensor.shape + tensor.ndim) ==
        std::vector<std::int64_t>{2, 4, 4});
  CHECK(std::vector(tensor.strides, tensor.strides + 3) == std::vector<std::int64_t>{256, 64, 1});
  CHECK((tensor.device.device_type == dlpack::cuda && tensor.dtype.code == 2 &&
         tensor.dtype.bits == 64));
  CHECK((lent->version.major == 1 && lent->flags == 1));
  lent->deleter(lent);

  must_fail(cu::to_dlpack<Versioned>(stream, Ints{}, other), cudaErrorInvalidResourceHandle);
  must_fail(cu::to_dlpack<Versioned>(stream, out, cu::StreamRef::per_thread()), invalid,
            {"per-thread"});
  must_fail(cu::to_dlpack<Versioned>(stream, cu::Span2D<int>{out.data(), 1, 2, 6}, other), invalid,
            {"6", "4"});
  int unowned = 0;
  must_fail(cu::to_dlpack<Versioned>(stream, cu::Span{&unowned, 1}, other), invalid,
            {"no buffer owns"});
}

TEST_CASE_METHOD(Stage, "a consumer waits for the producer, and its work outlasts the deleter",
                 "[dlpack][gate][gpu]") {
  auto x = filled(1);
  Gate producer{stream};
  must(add(stream, 4, x));
  auto* const lent = must(cu::to_dlpack<dlpack::Legacy>(stream, x, raw.get()));
  x = {};
  CHECK(is_held_up(raw.get()));
  producer.open();
  must(cu::StreamRef{raw.get()}.synchronize());
  Gate consumer{raw.get()};
  must(cu::check(cudaMemcpyAsync(out.data(), lent->dl_tensor.data, out.size_bytes(),
                                 cudaMemcpyDeviceToDevice, raw.get())));
  const int way = GENERATE(0, 1, 2);
  CAPTURE(way);
  if (way == 0) {
    must(cu::capture(raw.get(), [lent] { lent->deleter(lent); }));
  } else if (way == 1) {
    must(cu::launch_host(other, [lent] { lent->deleter(lent); }));
    must(other.synchronize());
  } else {
    beside_a_capture([lent] { lent->deleter(lent); });
  }
  CHECK(held() == 1);
  consumer.open();
  CHECK(result(raw.get()) == all(5));
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(Stage, "a consumer's work on a stream that Culvert never saw outlasts the deleter",
                 "[dlpack][gate][gpu][no_memcheck]") {
  const RawStream second;
  // The default pool would hand the memory to the next buffer, and the watched one poisons it.
  auto x = GENERATE(true, false) ? filled(5) : must(Ints::filled(stream, length, 5));
  auto* const lent = must(cu::to_dlpack<Versioned>(stream, x, raw.get()));
  x = {};
  must_succeed(cudaStreamSynchronize(raw.get()));
  Gate gate;
  gate.hold_unseen(second.get());
  must_succeed(cudaMemcpyAsync(out.data(), lent->dl_tensor.data, out.size_bytes(),
                               cudaMemcpyDeviceToDevice, second.get()));
  lent->deleter(lent);
  try_to_release();
  const auto next = must(Ints::filled(stream, length, 6));
  must(stream.synchronize());
  gate.open();
  must_succeed(cudaStreamSynchronize(second.get()));
  CHECK(result(stream) == all(5));
  must(cu::collect());
  CHECK(memory->live == 0);
}

TEST_CASE_METHOD(Stage,
                 "a deleter runs beside captures of the consumer's stream, and after its end",
                 "[dlpack][threads][gpu]") {
  std::vector<Versioned*> tensors(2000);
  const auto x = filled(1);
  auto consumer = std::make_unique<RawStream>();
  for (Versioned*& lent : tensors)
    lent = must(cu::to_dlpack<Versioned>(stream, x, consumer->get()));
  Versioned* const last = must(cu::to_dlpack<Versioned>(stream, filled(2), consumer->get()));
  auto deleted = std::async(std::launch::async, [&tensors] {
    for (Versioned* lent : tensors) {
      lent->deleter(lent);
      std::this_thread::sleep_for(10us);
    }
  });
  do {
    must_succeed(cudaGraphExecDestroy(RawCapture{consumer->get()}.instantiate()));
  } while (deleted.wait_for(0s) == std::future_status::timeout);
  consumer.reset();
  last->deleter(last);
  must(cu::collect());
  CHECK(memory->live == 1);
}

TEST_CASE_METHOD(Stage, "a GrowableBuffer that was lent grows again behind its consumer's work",
                 "[dlpack][gate][gpu][no_memcheck]") {
  auto cache = must(cu::GrowableBuffer<int>::create(stream, length));
  must(cache.resize(stream, length));
  must(cu::fill(stream, cache, 5));
  const cu::Span<int> view =
      GENERATE(true, false) ? cache.span() : cu::Span<int>{cache.data(), length};
  auto* const lent = must(cu::to_dlpack<Versioned>(stream, view, raw.get()));
  must_succeed(cudaStreamSynchronize(raw.get()));
  const RawStream second;
  cudaStream_t reader = GENERATE(false, true) ? second.get() : raw.get();
  Gate gate;
  gate.hold_unseen(reader);
  must_succeed(cudaMemcpyAsync(out.data(), lent->dl_tensor.data, out.size_bytes(),
                               cudaMemcpyDeviceToDevice, reader));
  lent->deleter(lent);
  must(cache.resize(stream, 1));
  auto grown = std::async(std::launch::async, [&]() -> cu::Result<void> {
    CULVERT_TRY(cache.resize(stream, length));
    return stream.synchronize();
  });
  grown.wait_for(200ms);
  gate.open();
  must(grown.get());
  CHECK(result(reader) == all(5));
}

TEST_CASE_METHOD(Stage, "a consumer's graph in a green context outlasts a deleter in a callback",
                 "[dlpack][gate][gpu][no_memcheck]") {
  const RawGreen green;
  Gate{green.stream}.open();  // Loads the kernel there.
  auto* const lent = must(cu::to_dlpack<Versioned>(stream, filled(1), green.stream));
  Gate gate;
  auto exec = executable(green.stream, [&] { gate.hold(green.stream); });
  must(cu::check(cudaGraphLaunch(exec.native(), green.stream)));
  must(cu::launch_host(other, [lent] { lent->deleter(lent); }));
  must(other.synchronize());
  auto collected = std::async(std::launch::async, [] { return cu::collect(); });
  CHECK(collected.wait_for(200ms) == std::future_status::timeout);
  CHECK(memory->live == 1);
  gate.open();
  must(collected.get());
  CHECK(memory->live == 0);
  exec = {};
  must(cu::collect());
}

TEST_CASE_METHOD(Stage, "a taken tensor is ordered after its producer, and ends after its uses",
                 "[dlpack][gate][gpu]") {
  auto storage = filled(0);
  Offer offer{storage.data() - 1};
  offer.managed.dl_tensor.byte_offset = sizeof(int);
  Gate gate{raw.get()};
  must(add(raw.get(), 3, storage));
  auto taken = must(cu::from_dlpack<int>(raw.get(), &offer.managed));
  CHECK(taken.size() == length);
  must(assign(other, taken, out));
  taken = {};
  try_to_release();
  CHECK(offer.ends == 0);
  gate.open();
  CHECK(result(other) == all(3));
  CHECK(eventually([&] { return offer.ends == 1; }));

  offer.shape[0] = 0;
  CHECK(must(cu::from_dlpack<int>(stream, &offer.managed)).empty());
  CHECK(eventually([&] { return offer.ends == 2; }));
}

TEST_CASE_METHOD(Stage, "a tensor that comes back is freed with its last buffer", "[dlpack][gpu]") {
  auto taken = must(cu::from_dlpack<int>(
      raw.get(), must(cu::to_dlpack<Versioned>(stream, filled(4), raw.get()))));
  CHECK(must(cu::to_vector(other, taken)) == all(4));
  taken = {};
  must(cu::collect());
  CHECK(drains(*memory));
}

TEST_CASE_METHOD(Stage, "an unfit tensor is explained, and stays the caller's", "[dlpack][gpu]") {
  const auto refused = [&](auto spoil, std::initializer_list<std::string_view> words) {
    Offer offer{out.data()};
    spoil(offer, offer.managed.dl_tensor);
    must_fail(cu::from_dlpack<int>(stream, &offer.managed), invalid, words);
    try_to_release();
    CHECK(offer.ends == 0);
  };
  using dlpack::Tensor;
  int pageable = 0;
  refused([](Offer& offer, Tensor&) { offer.managed.version.major = 2; }, {"2.1"});
  refused([](Offer& offer, Tensor&) { offer.managed.flags = 1; }, {"read-only"});
  refused([](Offer& offer, Tensor&) { offer.strides[0] = 16; }, {"axis 0", "16", "instead of 8"});
  refused([](Offer& offer, Tensor&) { offer.shape[1] = -1; }, {"negative"});
  refused([](Offer&, Tensor& tensor) { tensor.dtype = {2, 16, 1}; }, {"float16", "int32"});
  refused([](Offer&, Tensor& tensor) { tensor.device.device_type = dlpack::cpu; },
          {"is 1", "is 2"});
  refused([](Offer&, Tensor& tensor) { tensor.byte_offset = 2; }, {"aligned"});
  refused([&](Offer&, Tensor& tensor) { tensor.data = &pageable; }, {"not device memory"});
  must_fail(cu::from_dlpack<int>(stream, static_cast<Versioned*>(nullptr)), invalid, {"null"});
}

TEST_CASE_METHOD(Stage, "a tensor that the host may read is ready when it is lent",
                 "[dlpack][gpu]") {
  const auto check = [&](auto buffer, cu::DlpackDevice device, dlpack::Place place) {
    CAPTURE(buffer, device);
    must(cu::launch(stream, {1, 1}, lag, 20'000));
    must(add(stream, 4, buffer));
    Versioned* const lent = must(cu::to_dlpack<Versioned>(stream, buffer, other, device));
    CHECK(std::vector(buffer.begin(), buffer.end()) == all(4));
    CHECK(lent->dl_tensor.device.device_type == place);
    lent->deleter(lent);
  };
  using enum cu::DlpackDevice;
  check(must(cu::PinnedBuffer<int>::zeros(length)), usual, dlpack::cpu);
  check(must(cu::PinnedBuffer<int>::zeros(length)), cuda_host, dlpack::pinned);
  check(must(cu::ManagedBuffer<int>::zeros(length)), usual, dlpack::managed);
  check(must(cu::ManagedBuffer<int>::zeros(length)), cpu, dlpack::cpu);

  auto pinned = must(cu::PinnedBuffer<int>::zeros(length));
  must(cu::capture(stream, [&] {
    must_fail(cu::to_dlpack<Versioned>(stream, pinned, stream), cudaErrorStreamCaptureUnsupported,
              {"DlpackDevice::cuda"});
  }));
  must_fail(cu::to_dlpack<Versioned>(stream, out, other, cpu), invalid, {"device memory", "cpu"});
  must_fail(cu::to_dlpack<Versioned>(stream, pinned, other, cuda_managed), invalid,
            {"pinned memory"});
}

TEST_CASE_METHOD(Stage, "pinned memory that is lent to a GPU is ordered without blocking",
                 "[dlpack][gate][gpu]") {
  auto pinned = must(cu::PinnedBuffer<int>::zeros(length));
  Gate gate{stream};
  must(add(stream, 4, pinned));
  Versioned* const lent =
      must(cu::to_dlpack<Versioned>(stream, pinned, raw.get(), cu::DlpackDevice::cuda));
  CHECK(lent->dl_tensor.device.device_type == dlpack::cuda);
  CHECK(is_held_up(raw.get()));
  gate.open();
  const auto back = must(cu::from_dlpack<int, cu::MemoryKind::pinned>(raw.get(), lent));
  CHECK(must(cu::to_vector(other, back)) == all(4));
}

TEST_CASE_METHOD(Stage,
                 "a tensor of the CPU comes in as pinned if it is, and a read-only one as const",
                 "[dlpack][gpu]") {
  auto pinned = must(cu::PinnedBuffer<int>::filled(length, 2));
  Offer offer{pinned.data()};
  offer.managed.dl_tensor.device.device_type = dlpack::cpu;
  CHECK(must(cu::from_dlpack<int, cu::MemoryKind::pinned>(stream, &offer.managed))[5] == 2);
  CHECK(eventually([&] { return offer.ends == 1; }));
  std::vector<int> pageable(length);
  offer.managed.dl_tensor.data = pageable.data();
  must_fail(cu::from_dlpack<int, cu::MemoryKind::pinned>(stream, &offer.managed), invalid,
            {"not pinned"});

  const auto source = filled(6);
  auto constant = must(
      cu::from_dlpack<const int>(stream, must(cu::to_dlpack<Versioned>(stream, source, stream))));
  STATIC_REQUIRE(std::is_same_v<decltype(constant.data()), const int*>);
  must(assign(other, constant, out));
  CHECK(result(other) == all(6));
  Versioned* const again = must(cu::to_dlpack<Versioned>(stream, constant, stream));
  CHECK(again->flags == 1);
  again->deleter(again);
  constant = {};
  must(cu::collect());
}

TEST_CASE_METHOD(Stage,
                 "a tensor of an ordered stream is behind the work of the other ordered ones",
                 "[dlpack][gate][gpu]") {
  const auto writer = must(cu::Stream::create({.ordered = true}));
  const auto lender = must(cu::Stream::create({.ordered = true}));
  auto x = filled(1);
  Gate gate{writer};
  must(add(writer, 4, x));
  Versioned* const lent = must(cu::to_dlpack<Versioned>(lender, x, raw.get()));
  CHECK(is_held_up(raw.get()));
  gate.open();
  CHECK(must(cu::to_vector(raw.get(), x)) == all(5));
  lent->deleter(lent);

  auto pinned = must(cu::PinnedBuffer<int>::zeros(length));
  must(cu::launch(writer, {1, 1}, lag, 20'000));
  must(add(writer, 4, pinned));
  Versioned* const on_host = must(cu::to_dlpack<Versioned>(lender, pinned, raw.get()));
  CHECK(std::vector(pinned.begin(), pinned.end()) == all(4));
  on_host->deleter(on_host);
}

TEST_CASE_METHOD(Stage, "a tensor with padded rows comes in with its pitches", "[dlpack][gpu]") {
  using Rows = cu::Buffer2D<int>;
  using Volume = cu::Buffer3D<int>;
  const auto lend = [&](auto&& what) {
    return must(cu::to_dlpack<Versioned>(stream, what, stream));
  };
  auto volume = must(Volume::from(stream, 3, 2, 2, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  {
    const auto box = must(cu::from_dlpack<Volume>(stream, lend(volume.region(1, 0, 0, 2, 1, 2))));
    CHECK(must(cu::to_vector(other, box)) == std::vector{1, 2, 7, 8});
    const auto rows = must(cu::from_dlpack<Rows>(stream, lend(volume.slice(1))));
    CHECK((rows.width() == 3 && rows.height() == 2 && rows.pitch() == volume.pitch()));
    CHECK(must(cu::read_element(other, rows, 1, 1)) == 10);
    CHECK(must(cu::from_dlpack<Volume>(stream, lend(out))).width() == length);
  }
  Versioned* const whole = lend(volume);
  must_fail(cu::from_dlpack<int>(stream, whole), invalid, {"not contiguous", "Buffer3D"});
  must_fail(cu::from_dlpack<Rows>(stream, whole), invalid, {"3 axes", "Buffer3D"});
  whole->deleter(whole);

  Offer offer{out.data()};
  offer.strides[0] = 1;
  offer.strides[1] = 8;
  must_fail(cu::from_dlpack<Volume>(stream, &offer.managed), invalid, {"runs fastest"});
  offer.strides[0] = -8;
  offer.strides[1] = 1;
  must_fail(cu::from_dlpack<Rows>(stream, &offer.managed), invalid, {"stride of -8"});
  must(cu::collect());
}
