#pragma once

// The part of every_template.cpp for completions, built graphs, plans and collectives.

#include <culvert/graph/graph_builder.hpp>
#include <culvert/interop/cublaslt.hpp>
#include <culvert/interop/cufft.hpp>
#include <culvert/interop/curand.hpp>
#include <culvert/interop/nccl.hpp>
#include <culvert/interop/nvjitlink.hpp>
#include <culvert/memory/read_back_async.hpp>

#include <array>

namespace user {

struct Pair {
  [[nodiscard]] float real() const { return first; }
  [[nodiscard]] float imag() const { return second; }
  bool operator==(const Pair&) const = default;

  float first;
  float second;
};

struct Anything {
  template <class... Arguments>
  void operator()(Arguments&&...) const {}
};

struct KeyedHandle {
  using Key = Pair;
  static culvert::Result<KeyedHandle> create(const culvert::Resources&, const culvert::StreamRef&,
                                             Pair) {
    return KeyedHandle{};
  }
};

}  // namespace user

inline culvert::Result<void> awaiting(const culvert::Stream& stream,
                                      culvert::Buffer<user::Pair>& pairs) {
  CULVERT_ASSIGN(const auto one, culvert::read_element_async(stream, pairs));
  CULVERT_ASSIGN(const auto all, culvert::to_vector_async(stream, pairs));
  CULVERT_TRY(one.then(user::Anything{}));
  CULVERT_TRY(all.then(user::Anything{}, user::Anything{}));
  auto awaiter = one.on(user::Anything{});
  awaiter.await_suspend({});
  CULVERT_TRY(awaiter.await_resume());
  return one.progress().status();
}

inline culvert::Result<void> building(culvert::GraphBuilder& builder, culvert::GraphExec& exec,
                                      culvert::Buffer<user::Pair>& pairs,
                                      void (*kernel)(user::Pair, user::Pair*)) {
  CULVERT_ASSIGN(const auto node, builder.add_kernel({}, {1, 1}, kernel, user::Pair{}, pairs));
  CULVERT_TRY(builder.add_copy({node}, pairs, pairs));
  CULVERT_TRY(builder.add_fill({}, pairs, {}));
  CULVERT_TRY(builder.add_host({}, user::Anything{}));
  CULVERT_TRY(builder.add({}, user::Anything{}));
  CULVERT_ASSIGN(const auto selector, builder.make_selector());
  CULVERT_TRY(culvert::capture_switch(culvert::StreamRef::legacy(), selector, 1, user::Anything{}));
  return culvert::update_node(exec, node, user::Anything{});
}

inline culvert::Result<void> planning(const culvert::Resources& resources,
                                      const culvert::Communicator& ranks,
                                      culvert::Buffer<user::Pair>& pairs,
                                      culvert::Buffer<__half>& halves) {
  CULVERT_ASSIGN(const auto handle, culvert::cached_handle<user::KeyedHandle>(resources, {}));
  CULVERT_TRY(resources.begin_enqueue({culvert::keeps(handle.share())}));
  CULVERT_ASSIGN(const auto fft, culvert::fft_plan<user::Pair>(resources, {}));
  CULVERT_TRY(fft.forward(resources, pairs, pairs));
  CULVERT_TRY(fft.inverse(resources, pairs, pairs.subspan(1)));
  CULVERT_TRY(fft.forward(resources, pairs));
  CULVERT_TRY(fft.inverse(resources, pairs));
  CULVERT_ASSIGN(const auto product, culvert::matmul_plan<__half>(resources, {}));
  CULVERT_TRY(product.run(resources, halves, halves, halves));
  CULVERT_TRY(culvert::seed_curand(resources, 1));
  CULVERT_TRY(culvert::link_program({std::array<char, 1>{}}));
  using culvert::Collective;
  return ranks.run(resources,
                   {Collective::all_gather(pairs, pairs), Collective::broadcast(pairs, 0),
                    Collective::send(pairs, 0), Collective::receive(pairs.subspan(1), 0),
                    Collective::all_reduce(halves, halves)});
}
