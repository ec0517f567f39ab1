#include <culvert/kernel/detail/name/kernel_name.hpp>
#include <culvert/kernel/detail/name/name_lookup.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

using namespace culvert::detail;
using Catch::Matchers::ContainsSubstring;
using culvert::Span;

namespace {

struct Pair {};
struct Other {};
enum class Mode : char {};
template <class T, int N>
struct Tile {};

// Whether a `T` may be passed as the parameter at `index`.
template <class T>
bool accepts(std::string_view symbol, std::size_t index = 0) {
  const KernelName name = read_kernel_name(symbol);
  REQUIRE(index < name.parameters.size());
  return fits(shape_of<T>(), name.parameters[index].shape);
}

List<std::string> list_of(const std::vector<std::string>& symbols) {
  return {symbols.data(), symbols.data() + symbols.size()};
}

// Symbols, and what they stand for.
const std::vector<std::pair<std::string, std::string>> examples = {
    {"_Z4blurPfi", "blur(float*, int)"},
    {"_Z4idlev", "idle()"},
    {"_ZL6hiddenPVi", "hidden(int volatile*)"},
    {"_Z5saxpyifPKfPf", "saxpy(int, float, float const*, float*)"},
    {"_Z3addPKfS0_PfS1_", "add(float const*, float const*, float*, float*)"},
    {"_ZN1a1b4moveENS0_4PairEPS1_NS_4ModeE", "a::b::move(a::b::Pair, a::b::Pair*, a::Mode)"},
    {"_ZN12_GLOBAL__N_14stepEPPd", "(anonymous namespace)::step(double**)"},
    {"_Z4fillIfLi4EEvPT_S0_", "fill<float, 4>(float*, float)"},
    {"_ZN2ns4copyIdLb1ELin2EEEvPKT_PS1_m",
     "ns::copy<double, true, -2>(double const*, double*, unsigned long)"},
    {"_Z4packIJifEEvDpPT_c", "pack<int, float>(int*, float*, char)"},
    {"_Z4tileIfLi8EEv4TileIT_XT0_EEPS2_", "tile<float, 8>(Tile<float, 8>, Tile<float, 8>*)"},
    {"_Z3sumN7culvert4SpanIKfEENS0_IfEE", "sum(culvert::Span<float const>, culvert::Span<float>)"},
    {"_Z5bytesPSt4byteSt5arrayIiLm2EE", "bytes(std::byte*, std::array<int, 2>)"},
};

NameIndex index_of(const List<std::string>& symbols) {
  NameIndex index;
  for (const std::string& symbol : symbols) index.add(symbol);
  return index;
}

}  // namespace

TEST_CASE("a mangled name is read back as its signature", "[names]") {
  for (const auto& [symbol, signature] : examples) {
    const KernelName name = read_kernel_name(symbol);
    CHECK(name.complete);
    CHECK(name.signature() == signature);
    CHECK(comparable_name(demangle(symbol)) == comparable_name(signature));
  }
  CHECK(demangle("_Z4blurPfi") == "blur(float*, int)");
}

TEST_CASE("a name that is not mangled is left alone, and tells no types", "[names]") {
  const std::string symbol = GENERATE("saxpy", "f", "", "_Z", "_Z99short");
  CHECK(demangle(symbol) == symbol);
  const KernelName name = read_kernel_name(symbol);
  CHECK(name.plain == symbol);
  CHECK(name.parameters.empty());
  CHECK_FALSE(name.complete);
}

TEST_CASE("reading stops at what it does not know, and keeps what came before", "[names]") {
  const KernelName callback = read_kernel_name("_Z5applyPfPFffEi");
  CHECK(join_types(callback.parameters) == "float*");
  CHECK_FALSE(callback.complete);
  CHECK(read_kernel_name("_ZN2ns4eachIZ4mainEUliE_EEvT_").plain == "ns::each");
}

TEST_CASE("numbers fit by kind, size and sign", "[names]") {
  CHECK(accepts<int>("_Z1ki"));
  CHECK_FALSE(accepts<float>("_Z1ki"));
  CHECK_FALSE(accepts<unsigned>("_Z1ki"));
  CHECK_FALSE(accepts<double>("_Z1kf"));
  CHECK_FALSE(accepts<bool>("_Z1kh"));
  CHECK_FALSE(accepts<long long>("_Z1kPi"));
  CHECK(accepts<std::size_t>("_Z1ky"));
  CHECK(accepts<char>("_Z1ka"));
  CHECK(accepts<char>("_Z1kh"));
}

TEST_CASE("a pointer may gain const or lose its type, but not the reverse", "[names]") {
  CHECK(accepts<float*>("_Z1kPKf"));
  CHECK(accepts<float**>("_Z1kPv"));
  CHECK(accepts<const float* const*>("_Z1kPKPKf"));
  CHECK_FALSE(accepts<const float*>("_Z1kPf"));
  CHECK_FALSE(accepts<const float*>("_Z1kPv"));
  CHECK_FALSE(accepts<void*>("_Z1kPf"));
  CHECK_FALSE(accepts<int*>("_Z1kPf"));
  CHECK_FALSE(accepts<float*>("_Z1kPPf"));
  CHECK(accepts<const int*>("_Z1kIKiEvPT_"));
  CHECK_FALSE(accepts<const int*>("_Z1kIiEvPT_"));
}

TEST_CASE("a span fits as a pointer does, but is not one", "[names]") {
  const char* const sum = "_Z3sumN7culvert4SpanIKfEENS0_IfEE";
  CHECK(accepts<Span<float>>(sum, 0));
  CHECK(accepts<Span<float>>(sum, 1));
  CHECK_FALSE(accepts<Span<const float>>(sum, 1));
  CHECK_FALSE(accepts<Span<int>>(sum, 0));
  CHECK_FALSE(accepts<float*>(sum, 0));
}

TEST_CASE("a class fits by its own name, in any namespace", "[names]") {
  CHECK(accepts<Pair>("_Z1k4Pair"));
  CHECK(accepts<Pair*>("_Z1kPN6device4PairE"));
  CHECK(accepts<Mode>("_Z1k4Mode"));
  CHECK(accepts<Tile<Pair, 8>>("_Z1k4TileI4PairLi8EE"));
  CHECK(accepts<std::array<int, 2>>("_Z1kSt5arrayIiLm2EE"));
  CHECK_FALSE(accepts<Other>("_Z1k4Pair"));
  CHECK_FALSE(accepts<double>("_Z1k4Pair"));
}

TEST_CASE("a type that the name does not settle fits anything", "[names]") {
  CHECK(accepts<int>("_Z1kI4PairEvNT_4typeE"));                 // typename T::type
  CHECK(accepts<const float*>("_Z1kIiEvPN6TraitsIT_E4typeE"));  // typename Traits<T>::type*
  CHECK(accepts<float>("_Z1kIiEvPN6TraitsIT_E4typeES3_", 1));   // the same, by a back-reference
  CHECK(accepts<float (*)[4]>("_Z1kPA4_f"));
  CHECK_FALSE(accepts<int>("_Z1kIiEvPN6TraitsIT_E4typeE"));  // it is still a pointer
}

TEST_CASE("a kernel is found by as much of its name as tells it apart", "[names]") {
  const std::vector<std::string> symbols = {"store",
                                            "_Z4blurPfi",
                                            "_ZN2ns4blurEPf",
                                            "_Z4overPi",
                                            "_Z4overPf",
                                            "_ZN2ns4fillIfLj4EEEvPT_",
                                            "_ZN2ns4fillIiLj4EEEvPT_",
                                            "_ZN1a1b4deepEv"};
  const auto [name, expected] =
      GENERATE(table<std::string, std::vector<std::size_t>>({{"store", {0}},
                                                             {"_Z4overPf", {4}},
                                                             {"blur", {1}},
                                                             {"::blur", {1}},
                                                             {"ns::blur", {2}},
                                                             {"over", {3, 4}},
                                                             {"over(float *)", {4}},
                                                             {"fill", {5, 6}},
                                                             {"fill<int,4>", {6}},
                                                             {"ns::fill<float, 4u>", {5}},
                                                             {"deep", {7}},
                                                             {"b::deep", {7}},
                                                             {"::deep", {}},
                                                             {"eep", {}},
                                                             {"", {}}}));
  CAPTURE(name);
  const auto matches = index_of(list_of(symbols)).match(name);
  CHECK(std::vector(matches.begin(), matches.end()) == expected);
}

TEST_CASE("a failed lookup lists what could have been asked for", "[names]") {
  auto symbols = list_of({"store", "_Z4overPi", "_Z4overPf"});
  CHECK_THAT(explain_lookup(symbols, {}),
             ContainsSubstring("`store`, `over(int*)`, `over(float*)`"));
  CHECK_THAT(explain_lookup(symbols, index_of(symbols).match("over")),
             ContainsSubstring("one of `over(int*)`, `over(float*)`"));
  symbols.resize(40);
  CHECK_THAT(explain_lookup(symbols, {}), ContainsSubstring("and 8 more"));
}

TEST_CASE("names of internal linkage and in inline namespaces are found as written", "[names]") {
  const std::string rdc = "__nv_static_25__09ff8d18_4_a_cu_b5b5da79_";
  const std::string internal = "_ZN34_INTERNAL_09ff8d18_4_a_cu_b5b5da79";
  const std::string unnamed = "36_GLOBAL__N__09ff8d18_4_a_cu_b5b5da79";
  const NameIndex index = index_of(
      list_of({rdc + "_Z4statPi", rdc + "_ZN" + unnamed + "4anonEPi", rdc + "_Z5tstatIiEvPT_",
               rdc + "gs", internal + "2ns2svE", rdc + internal + unnamed + "2avE", "_ZN2ns2v12ivE",
               "_Z2tvIiE", "_ZN2ns2v15twiceE", "_ZN2ns5twiceE"}));
  const auto [name, expected] =
      GENERATE(table<std::string, std::vector<std::size_t>>({{"stat", {0}},
                                                             {"stat(int*)", {0}},
                                                             {"anon", {1}},
                                                             {"::anon", {1}},
                                                             {"tstat<int>", {2}},
                                                             {"gs", {3}},
                                                             {"::ns::sv", {4}},
                                                             {"av", {5}},
                                                             {"ns::iv", {6}},
                                                             {"::ns::iv", {6}},
                                                             {"ns::v1::iv", {6}},
                                                             {"::iv", {}},
                                                             {"other::iv", {}},
                                                             {"tv<int>", {7}},
                                                             {"ns::twice", {9}},
                                                             {"twice", {8, 9}}}));
  CAPTURE(name);
  const auto matches = index.match(name);
  CHECK(std::vector(matches.begin(), matches.end()) == expected);
  CHECK(demangle(index.symbols()[4]) == "ns::sv");
  CHECK(read_kernel_name(index.symbols()[0]).signature() == "stat(int*)");
  for (const char* cut :
       {"__nv_static_", "__nv_static_99_x", "__nv_static_99999999999999999999999"})
    CHECK(demangle(cut) == cut);
}

TEST_CASE("a variable in a namespace gets its mangled symbol", "[names]") {
  CHECK(variable_symbol("counter") == "counter");
  CHECK(variable_symbol("::a::bc::table") == "_ZN1a2bc5tableE");
}

TEST_CASE("a name that is endlessly deep or long is given up on", "[names]") {
  CHECK_FALSE(read_kernel_name("_Z1k" + std::string(100000, 'P') + "i").complete);
  CHECK_FALSE(read_kernel_name("_Z1kI" + std::string(100000, 'J')).complete);
  std::string doubling = "_Z1k1AIiiE";  // each parameter holds the one before it twice
  for (const char id : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    doubling += std::string("S_IS") + id + "_S" + id + "_E";
  }
  const KernelName name = read_kernel_name(doubling);
  REQUIRE(name.parameters.size() > 1);
  CHECK(name.parameters[1].text == "A<A<int, int>, A<int, int>>");
  CHECK_FALSE(name.complete);
}

TEST_CASE("a randomly damaged name is read within its bounds", "[names]") {
  constexpr std::string_view alphabet = "_0129ADEIJKLNPSTVXZfiprtv";
  std::mt19937 random(
      7);  // NOLINT(*-msc51-cpp, *-msc32-c, *-random-generator-seed): repeatable on purpose
  int complete = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string symbol = examples[random() % examples.size()].first;
    for (auto edits = 1 + (random() % 3); edits > 0; --edits) {
      symbol.replace(2 + (random() % (symbol.size() - 1)), random() % 3, random() % 2,
                     alphabet[random() % alphabet.size()]);
    }
    const std::vector<char> exact(symbol.begin(), symbol.end());
    const KernelName name = read_kernel_name({exact.data(), exact.size()});
    complete += name.complete ? 1 : 0;
    if (name.plain.empty()) FAIL(symbol << " lost its name");
  }
  CHECK(complete > 0);
}
