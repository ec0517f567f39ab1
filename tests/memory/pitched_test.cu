#include "support/gate.hpp"
#include "support/lifetimes.hpp"

#include <culvert/kernel/attributes.hpp>
#include <culvert/memory/buffer_2d.hpp>

#include <numeric>
#include <vector>

using namespace testing;

namespace {

using Image = cu::Buffer2D<int>;

__global__ void transpose(cu::Span2D<const int> in, cu::Span2D<int> out) {
  for (std::size_t y = 0; y < in.height(); ++y) {
    for (std::size_t x = threadIdx.x; x < in.width(); x += blockDim.x) out(y, x) = in(x, y);
  }
}

std::vector<int> counted(std::size_t size) {
  std::vector<int> values(size);
  std::iota(values.begin(), values.end(), 1);
  return values;
}

}  // namespace

TEST_CASE("a region views its rectangle, and must fit", "[pitched]") {
  auto values = counted(12);
  const auto rows = must(cu::as_2d(values, 4, 3));
  const auto corner = must(rows.region(2, 1, 2, 2));
  CHECK(corner(0, 0) == 7);
  CHECK(corner(1, 1) == 12);
  CHECK(corner.size_bytes() == 6 * sizeof(int));
  CHECK(must(rows.region(4, 3, 0, 0)).empty());
  must_fail(rows.region(3, 0, 2, 1), cudaErrorInvalidValue, {"2 x 1", "(3, 0)", "4 x 3"});
  must_fail(rows.region(0, -1, 1, 1), cudaErrorInvalidValue, {"(0, -1)"});
  must_fail(cu::as_2d(values, 5, 3), cudaErrorInvalidValue, {"12 elements", "5 x 3"});
  must_fail(cu::as_2d(values, 1ULL << 40, 1ULL << 40), cudaErrorInvalidValue, {"overflow"});
}

TEST_CASE("images of every shape survive the trip to the device and back", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  for (const std::size_t width : {0U, 1U, 127U, 128U, 129U}) {
    for (const std::size_t height : {0U, 1U, 5U}) {
      CAPTURE(width, height);
      const auto values = counted(width * height);
      auto image = must(Image::uninitialized(stream, width, height));
      auto second = must(Image::zeros(stream, width, height));
      CHECK(must(image.device()) == cu::Device{0});
      CHECK(image.pitch() == (width + 127) / 128 * 512);
      CHECK(must(cu::to_vector(stream, second)) == std::vector<int>(values.size()));
      must(cu::copy(stream, values, image));
      must(cu::copy(stream, image, second));
      CHECK(must(cu::to_vector(stream, second)) == values);
    }
  }
}

TEST_CASE("a copy between regions touches nothing around them", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto image = must(Image::uninitialized(stream, 4, 3));
  must(cu::copy(stream, counted(12), image));
  must(cu::copy(stream, must(image.region(0, 0, 2, 2)), must(image.region(2, 1, 2, 2))));
  CHECK(must(cu::to_vector(stream, image)) == std::vector{1, 2, 3, 4, 5, 6, 1, 2, 9, 10, 5, 6});
  auto flat = must(Ints::zeros(stream, 3));
  must(cu::copy(stream, must(image.region(1, 0, 1, 3)), flat));
  CHECK(must(cu::to_vector(stream, flat)) == std::vector{2, 6, 10});
}

TEST_CASE("a fill of a region touches nothing around it, in any memory", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  const auto check = [&]<class T>(T value) {
    auto image = must(cu::Buffer2D<T>::zeros(stream, 3, 4));
    auto pinned = must(cu::PinnedBuffer<T>::zeros(12));
    std::vector<T> pageable(12);
    for (const cu::Span2D<T> rows :
         {cu::Span2D<T>{image}, must(cu::as_2d(pinned, 3, 4)), must(cu::as_2d(pageable, 3, 4))}) {
      must(cu::fill(stream, must(rows.region(1, 1, 2, 3)), value));
      CHECK(must(cu::to_vector(stream, rows)) ==
            std::vector<T>{0, 0, 0, 0, value, value, 0, value, value, 0, value, value});
    }
    must(executable(stream, [&] { return cu::fill(stream, image, value); }).launch(stream));
    CHECK(must(cu::to_vector(stream, image)) == std::vector<T>(12, value));
  };
  check(short{0x0102});
  check(0x01020304);
  check(0.1);
}

TEST_CASE("a bad 2D copy or shape is refused with its numbers", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto image = must(Image::zeros(stream, 4, 3));
  auto turned = must(Image::zeros(stream, 3, 4));
  auto values = counted(11);
  constexpr auto invalid = cudaErrorInvalidValue;
  must_fail(cu::copy(stream, image, turned), invalid, {"has 4 x 3 elements", "has 3 x 4"});
  CHECK(cu::copy(stream, values, image).error().cause() ==
        "a range of 11 elements does not match 4 x 3");
  must_fail(cu::copy(stream, image, values), invalid, {"11 elements", "4 x 3"});
  must_fail(cu::copy(stream, cu::Span2D<int>{values.data(), 4, 3, 8}, image), invalid,
            {"pitch of 8", "16"});
  must_fail(cu::copy(stream, must(image.region(0, 0, 2, 2)), must(image.region(1, 1, 2, 2))),
            invalid, {"overlap"});
  must_fail(cu::fill(stream, cu::Span2D<int>{values.data(), 4, 3, 8}, 1), invalid,
            {"pitch of 8", "16"});
  must_fail(cu::fill(stream, Image{}, 1), cudaErrorInvalidResourceHandle);
  must_fail(cu::copy(stream, values, Image{}), cudaErrorInvalidResourceHandle);
  must_fail(Image::zeros(stream, -1, 3), invalid, {"negative"});
  must_fail(Image::zeros(stream, 1, 1ULL << 60), invalid, {"overflow"});
}

TEST_CASE("a bad shape fails the capture, even if that is ignored", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  must_fail(cu::capture(stream, [&] { static_cast<void>(Image::zeros(stream, -1, 3)); }),
            cudaErrorInvalidValue, {"Buffer2D::zeros", "negative"});
  must_fail(cu::capture(stream, [&] { static_cast<void>(Image::uninitialized(stream, 1, -3)); }),
            cudaErrorInvalidValue, {"Buffer2D::uninitialized", "negative"});
}

TEST_CASE("kernels take images and regions, which stay alive for them", "[pitched][gpu][gate]") {
  require_gpu();
  must(cu::preload(transpose));
  const auto stream = must(cu::Stream::create());
  const auto other = must(cu::Stream::create());
  const auto resource = watched();
  auto in = must(Image::uninitialized(stream, 3, 2, resource));
  auto out = must(Image::zeros(stream, 3, 3));
  must(cu::copy(stream, counted(6), in));
  must(stream.synchronize());
  Gate gate{other};
  must(cu::launch(other, {1, 32}, transpose, in, must(out.region(1, 0, 2, 3))));
  in = {};
  try_to_release();
  CHECK(resource->live == 1);
  gate.open();
  CHECK(must(cu::to_vector(other, out)) == std::vector{0, 1, 4, 0, 2, 5, 0, 3, 6});
  CHECK(drains(*resource));
}

TEST_CASE("a device lambda takes an image", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto image = must(Image::zeros(stream, 2, 2));
  must(cu::launch(stream, {1, 1}, [] __device__(cu::Span2D<int> rows) { rows(0, 1) = 9; }, image));
  CHECK(must(cu::to_vector(stream, image)) == std::vector{0, 0, 9, 0});
}

TEST_CASE("a graph replays 2D copies through an image that it alone holds", "[pitched][gpu]") {
  require_gpu();
  const auto stream = must(cu::Stream::create());
  auto in = must(cu::PinnedBuffer<int>::from(counted(6)));
  auto out = must(Ints::zeros(stream, 6));
  const auto exec = executable(stream, [&]() -> cu::Result<void> {
    CULVERT_ASSIGN(auto image, Image::uninitialized(stream, 3, 2));
    must_fail(cu::to_vector(stream, image), cudaErrorStreamCaptureUnsupported);
    CULVERT_TRY(cu::copy(stream, in, image));
    return cu::copy(stream, image, out);
  });
  for (const int last : {20, 30}) {
    in[5] = last;
    must(exec.launch(stream));
    CHECK(must(cu::to_vector(stream, out)) == std::vector{1, 2, 3, 4, 5, last});
  }
}
