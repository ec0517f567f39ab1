#include "support/testing.hpp"

#include <culvert/core/detail/list.hpp>

#include <algorithm>
#include <memory>
#include <random>

using cu::detail::List;

namespace {

using Element = std::shared_ptr<int>;

bool are_equal(const List<Element>& list, const std::vector<Element>& model) {
  return std::equal(list.begin(), list.end(), model.begin(), model.end());
}

}  // namespace

TEST_CASE("a List does what a std::vector does, and leaks no element", "[list]") {
  std::mt19937 random{7};  // NOLINT(cert-msc*,bugprone-random-generator-seed)
  std::vector<Element> values(8);
  for (int next = 0; Element& value : values) value = std::make_shared<int>(next++);

  List<Element> list;
  std::vector<Element> model;
  for (int step = 0; step < 5000; ++step) {
    const Element& value = values[random() % values.size()];
    const std::size_t index = random() % (model.size() + 1);
    const auto place = model.begin() + static_cast<std::ptrdiff_t>(index);
    switch (random() % 8) {
      case 0: REQUIRE(list.erase(value) == (std::erase(model, value) != 0)); break;
      case 1:
        if (index == model.size()) break;
        list.erase_at(index);
        model.erase(place);
        break;
      case 2:
        list.resize(index + 3);
        model.resize(index + 3);
        break;
      case 3: {
        const List<Element> copy = list;
        REQUIRE(copy == list);
        list.push_back(value);
        REQUIRE(copy != list);
        list = copy;
        break;
      }
      case 4:
        if (index == model.size()) break;
        list.push_back(list[index]);  // Growing must not take the element away first.
        model.push_back(model[index]);
        break;
      default: list.insert(index, value); model.insert(place, value);
    }
    REQUIRE(are_equal(list, model));
    REQUIRE(value.use_count() == 1 + 2 * std::count(model.begin(), model.end(), value));
  }

  REQUIRE_FALSE(list.empty());
  {
    const List<Element> taken = std::move(list);
    CHECK(are_equal(taken, model));
  }
  model.clear();
  for (const Element& value : values) CHECK(value.use_count() == 1);
}

TEST_CASE("a message holds numbers of every width and sign", "[text]") {
  const std::string word = "word";
  CHECK(cu::detail::text({INT64_MIN, " ", UINT64_MAX, " ", std::int8_t{-1}, " ", true, " ", 0.5,
                          " ", word, " ", reinterpret_cast<const void*>(0xABC)}) ==
        "-9223372036854775808 18446744073709551615 -1 1 0.5 word 0xabc");
}
