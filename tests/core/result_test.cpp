#include "support/testing.hpp"

#include <culvert/core/result.hpp>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>
#include <version>

#if defined(__cpp_lib_expected)
#include <expected>
#endif

using namespace testing;

namespace {

template <class T>
using Coded = cu::Result<T, int>;
using Box = std::unique_ptr<int>;

cu::Error failure(cudaError_t code = cudaErrorInvalidValue) {
  return {code, "the step", "a reason"};
}

/// Counts its live instances, and throws from its copy and move when told to.
struct Fragile {
  static inline int live = 0;
  explicit Fragile(bool breaks_when_moved) : breaks(breaks_when_moved) { ++live; }
  Fragile(const Fragile& other) : breaks(other.breaks) {
    if (breaks) throw std::runtime_error{"broken"};
    ++live;
  }
  Fragile& operator=(const Fragile&) = default;
  ~Fragile() { --live; }
  bool breaks;
};

struct Immovable {
  explicit Immovable(int start) noexcept : number(start) {}
  Immovable(Immovable&&) = delete;
  int number;
};

struct Category {
  std::string operator()(int& /*value*/) const { return "&"; }
  std::string operator()(const int& /*value*/) const { return "const&"; }
  std::string operator()(int&& /*value*/) const { return "&&"; }
  std::string operator()(const int&& /*value*/) const { return "const&&"; }
};

static_assert(std::is_same_v<cu::Result<int>::value_type, int>);
static_assert(std::is_same_v<cu::Result<void>::error_type, cu::Error>);
static_assert(std::is_same_v<cu::Result<int>::rebind<char>, cu::Result<char>>);
static_assert(!std::is_copy_constructible_v<cu::Result<Box>>);
static_assert(!std::is_copy_assignable_v<cu::Result<Box>>);
static_assert(!std::is_move_constructible_v<cu::Result<Immovable>>);
static_assert(!std::is_default_constructible_v<cu::Result<Immovable>>);
static_assert(std::is_nothrow_move_constructible_v<cu::Result<Box>>);
static_assert(std::is_nothrow_swappable_v<cu::Result<Box>>);
static_assert(!std::is_convertible_v<cu::Result<int>, bool>);
static_assert(!std::is_convertible_v<int*, cu::Result<Box>> &&
              std::is_constructible_v<cu::Result<Box>, int*>);
static_assert(!std::is_constructible_v<cu::Result<void>, cu::Result<int>>);
static_assert(Coded<int>{20}.transform([](int n) { return n + 1; }).value_or(0) == 21);

}  // namespace

TEST_CASE("a Result holds a value, nothing or an error", "[result]") {
  CHECK(*cu::Result<int>{} == 0);
  CHECK(cu::Result<void>{}.has_value());
  CHECK(cu::Result<std::string>{"four"}->size() == 4);
  CHECK(cu::Result<bool>{false}.has_value());

  const cu::Result<int> direct = failure();
  const cu::Result<void> wrapped = cu::Unexpected{failure()};
  CHECK_FALSE(direct);
  CHECK(direct.error().cause() == "a reason");
  CHECK(wrapped.error().cause() == "a reason");
}

TEST_CASE("a Result makes its value and its error in place", "[result]") {
  using Numbers = std::vector<int>;
  CHECK(*cu::Result<Numbers>{std::in_place, 2U, 7} == Numbers{7, 7});
  CHECK(*cu::Result<Numbers>{std::in_place, {2, 7}} == Numbers{2, 7});
  CHECK(cu::Result<int, Numbers>{cu::unexpect, 2U, 7}.error() == Numbers{7, 7});
  CHECK(cu::Result<void, Numbers>{cu::unexpect, {2, 7}}.error() == Numbers{2, 7});
  CHECK(cu::Unexpected<Numbers>{std::in_place, {2, 7}}.error() == Numbers{2, 7});

  cu::Result<Numbers> numbers = failure();
  CHECK(numbers.emplace({1, 2, 3}) == Numbers{1, 2, 3});
  cu::Result<Immovable> fixed = failure();
  CHECK(fixed.emplace(5).number == 5);
  cu::Result<void> nothing = failure();
  nothing.emplace();
  CHECK(nothing.has_value());
}

TEST_CASE("a Result converts from one of other types", "[result]") {
  CHECK(*cu::Result<long>{cu::Result<int>{3}} == 3);
  CHECK(cu::Result<long>{cu::Result<int>{failure()}}.error() == cudaErrorInvalidValue);
  CHECK_FALSE(*cu::Result<bool>{cu::Result<int>{0}});
  CHECK(*cu::Result<std::shared_ptr<int>>{cu::Result<Box>{std::make_unique<int>(4)}}.value() == 4);

  const cu::Result<cu::Result<int>> nested{cu::Result<int>{failure()}};
  CHECK((nested.has_value() && !nested->has_value()));
}

TEST_CASE("a Result is assigned and swapped between all of its states", "[result]") {
  using Text = cu::Result<std::string, std::string>;
  const std::string padding(40, '.');
  const Text states[] = {Text{"a" + padding}, Text{"b" + padding},
                         Text{cu::unexpect, "c" + padding}, Text{cu::unexpect, "d" + padding}};
  for (const Text& first : states) {
    for (const Text& second : states) {
      CHECK((first == second) == (&first == &second));
      Text a = first;
      Text b = second;
      swap(a, b);
      CHECK((a == second && b == first));
      a = first;
      b = Text{second};
      CHECK((a == first && b == second));
    }
  }
  Text text = states[2];
  text = std::string_view{"assignable, though not convertible"};
  CHECK(text == "assignable, though not convertible");
  text = cu::Unexpected{"lost"};
  CHECK(text.error() == "lost");

  cu::Unexpected one{1};
  cu::Unexpected two{2};
  swap(one, two);
  CHECK((one == cu::Unexpected{2L} && two.error() == 1));
}

TEST_CASE("an assignment that throws leaves a Result as it was", "[result]") {
  {
    cu::Result<Fragile> result = failure();
    CHECK_THROWS(result = cu::Result<Fragile>{std::in_place, true});
    CHECK(result.error().cause() == "a reason");
    result = cu::Result<Fragile>{std::in_place, false};
    CHECK(Fragile::live == 1);
    result = failure();
    CHECK(Fragile::live == 0);
    result = Fragile{false};
  }
  CHECK(Fragile::live == 0);
}

TEST_CASE("a Result compares with values and errors from either side", "[result]") {
  const Coded<int> good = 3;
  const Coded<int> bad{cu::unexpect, 3};
  CHECK((good == 3 && 3 == good && good != 4 && bad != 3));
  CHECK((bad == cu::Unexpected{3} && cu::Unexpected{3} == bad && good != cu::Unexpected{3}));
  CHECK((good == Coded<long>{3} && good != bad));
  CHECK((Coded<void>{} == Coded<void>{} && Coded<void>{} != Coded<void>{cu::unexpect, 1}));
  CHECK(cu::Result<void>{failure()} == cu::Unexpected{cudaErrorInvalidValue});
}

TEST_CASE("value() throws the full message, and the fallbacks do not throw", "[result]") {
  const cu::Result<int> bad = failure();
  CHECK(bad.value_or(7) == 7);
  CHECK(cu::Result<int>{1}.value_or(7) == 1);
  CHECK(bad.error_or(failure(cudaErrorTimeout)) == cudaErrorInvalidValue);
  CHECK(cu::Result<void>{}.error_or(failure(cudaErrorTimeout)) == cudaErrorTimeout);
  CHECK_THROWS_AS(cu::Result<void>{failure()}.value(), cu::BadResultAccess<>);
  try {
    static_cast<void>(bad.value());
    FAIL("nothing was thrown");
  } catch (const cu::BadResultAccess<>& thrown) {
    CHECK(thrown.what() == bad.error().message());
    CHECK(thrown.error() == cudaErrorInvalidValue);
  }
}

TEST_CASE("the monadic operations run only for their own state", "[result]") {
  const auto halve = [](int n) { return n % 2 == 0 ? Coded<int>{n / 2} : cu::Unexpected{n}; };
  CHECK(Coded<int>{12}.and_then(halve).and_then(halve) == 3);
  CHECK(Coded<int>{6}.and_then(halve).and_then(halve).and_then(halve) == cu::Unexpected{3});

  const auto recover = [](int code) { return Coded<int>{code * 10}; };
  CHECK(halve(3).or_else(recover) == 30);
  CHECK(halve(4).or_else(recover) == 2);

  const auto spell = [](int n) { return std::to_string(n); };
  CHECK(halve(4).transform(spell) == "2");
  CHECK(halve(3).transform(spell).error() == 3);
  CHECK(halve(3).transform_error(spell).error() == "3");
  CHECK(halve(4).transform_error(spell) == 2);
  CHECK(cu::Result<cu::MemoryInfo>{{1, 2}}.transform(&cu::MemoryInfo::total) == 2U);
  CHECK(halve(4).transform([](int n) { return Immovable{n}; })->number == 2);
}

TEST_CASE("the monadic operations go to and from void", "[result]") {
  int seen = 0;
  const Coded<void> done = Coded<int>{5}.transform([&](int n) { seen = n; });
  CHECK(seen == 5);
  CHECK(done.transform([] { return 1; }) == 1);
  CHECK(done.and_then([] { return Coded<int>{2}; }) == 2);
  const Coded<void> bad{cu::unexpect, 9};
  CHECK(bad.transform([&] { seen = 0; }).error() == 9);
  CHECK(seen == 5);
  CHECK(bad.or_else([](int) { return Coded<void>{}; }).has_value());
  CHECK(bad.transform_error([](int code) { return -code; }).error() == -9);
}

TEST_CASE("a Result hands its content on as the kind of reference that it is", "[result]") {
  Coded<int> good = 1;
  const Coded<int> constant = 1;
  CHECK(good.transform(Category{}) == "&");
  CHECK(constant.transform(Category{}) == "const&");
  CHECK(Coded<int>{1}.transform(Category{}) == "&&");
  CHECK(static_cast<const Coded<int>&&>(constant).transform(Category{}) == "const&&");
  CHECK(Coded<int>{cu::unexpect, 1}.transform_error(Category{}).error() == "&&");

  const auto box = [] { return cu::Result<Box>{std::make_unique<int>(8)}; };
  CHECK(*box().value() == 8);
  CHECK(*box().value_or(nullptr) == 8);
  CHECK(box().transform([](Box moved) { return *moved; }) == 8);
  CHECK(**box().or_else([&](const cu::Error&) { return box(); }) == 8);
}

TEST_CASE("the macros evaluate once, and return at the first error", "[result]") {
  int calls = 0;
  const auto make = [&](int n, int limit) -> cu::Result<Box> {
    ++calls;
    if (n > limit) return failure();
    return std::make_unique<int>(n);
  };
  const auto sum = [&](int limit) -> cu::Result<int> {
    CULVERT_TRY(make(1, limit));
    CULVERT_ASSIGN(const Box declared, make(2, limit));
    Box existing;
    CULVERT_ASSIGN(existing, make(3, limit));
    return *declared + *existing;
  };
  for (const int limit : {0, 1, 2}) {
    calls = 0;
    must_fail(sum(limit), cudaErrorInvalidValue, {"a reason"});
    CHECK(calls == limit + 1);
  }
  CHECK(sum(3) == 5);
}

TEST_CASE("the macros leave a named Result intact, and nest", "[result]") {
  cu::Result<std::string> named{std::string(40, 'x')};
  const auto length = [&]() -> cu::Result<std::size_t> {
    CULVERT_ASSIGN(const std::string copy, named);
    CULVERT_TRY([&]() -> cu::Result<void> {
      CULVERT_TRY(named);
      return {};
    }());
    return copy.size();
  };
  CHECK(length() == 40U);
  CHECK(named->size() == 40);
}

#if defined(__cpp_lib_expected)
TEST_CASE("a Result converts to and from std::expected", "[result]") {
  const std::expected<int, cu::Error> good = cu::Result<int>{3};
  const std::expected<void, cu::Error> bad = cu::Result<void>{failure()};
  CHECK(good.value() == 3);
  CHECK(bad.error() == cudaErrorInvalidValue);
  CHECK(*cu::Result<int>{good} == 3);
  CHECK(cu::Result<void>{bad}.error() == cudaErrorInvalidValue);
  CHECK(cu::Result<int>{std::unexpected{failure()}}.error() == cudaErrorInvalidValue);

  std::expected<Box, cu::Error> box = cu::Result<Box>{std::make_unique<int>(4)};
  const cu::Result<Box> back = std::move(box);
  CHECK(**back == 4);
  const std::expected<bool, cu::Error> answer = cu::Result<bool>{false};
  CHECK_FALSE(answer.value());
}
#endif
