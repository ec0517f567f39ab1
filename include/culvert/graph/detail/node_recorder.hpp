#pragma once

#include <culvert/graph/detail/node.hpp>
#include <culvert/stream/detail/operation.hpp>

#include <cstring>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail {

/// Takes the one operation that a node is to become. It has no stream, so nothing can run
/// meanwhile.
class NodeRecorder final : public Recorder {
 public:
  NodeRecorder(Context& context, const Call& call) noexcept : call_(call) { context_ = &context; }
  ~NodeRecorder() {
    if (Watcher* const watching = watcher()) watching->forget(*this);
  }
  NodeRecorder(const NodeRecorder&) = delete;
  NodeRecorder& operator=(const NodeRecorder&) = delete;

  using Recorder::touching;
  Recorder& touching(std::span<const Use> uses) override {
    hold({uses});
    return *this;
  }
  Result<void> wait(const EventRef& /*event*/, Location /*where*/) override {
    return refuse_other();
  }
  Result<void> wait(const StreamRef& /*other*/, Location /*where*/) override {
    return refuse_other();
  }

  /// `returned` is the body's result.
  Result<void> finish(const Result<void>& returned) const {
    CULVERT_DETAIL_TRY(outcome_);
    CULVERT_DETAIL_TRY(returned);
    if (count_ == 1) return {};
    return call_.invalid(
        {"a node is one kernel, copy, fill or callback, but the body's work needs ", count_});
  }

  [[nodiscard]] bool has_host_work() const noexcept { return has_host_work_; }
  [[nodiscard]] bool has_pageable_source() const noexcept { return has_pageable_source_; }

  CUgraphNodeParams description{};
  LaunchShape shape{};
  List<Ref<Block>> declared;  ///< Each is a `Tracked`.
  List<Ref<Block>> found;     ///< By address alone.

 private:
  void note(const KernelWork& work, const Footprint& footprint) override {
    // The arguments are gone once `launch` returns.
    const std::span<const Parameter> parameters = work.parameters;
    values_.resize(parameters.empty() ? 0 : parameters.back().offset + parameters.back().size);
    arguments_.resize(parameters.size());
    for (std::size_t i = 0; i < parameters.size(); ++i)
      arguments_[i] =
          std::memcpy(&values_[parameters[i].offset], work.arguments[i], parameters[i].size);
    KernelWork kept = work;
    kept.arguments = arguments_.data();
    shape = work.shape;
    hold(work.owner);
    take_note(kept, footprint);
  }
  void note(const CopyWork& work, const Footprint& footprint) override {
    take_note(work, footprint);
  }
  void note(const FillWork& work, const Footprint& footprint) override {
    take_note(work, footprint);
  }
  void note(const HostWork& work, const Footprint& footprint) override {
    has_host_work_ = true;
    hold(work.owner);
    take_note(work, footprint);
  }
  Result<void> note(const RawWork& /*work*/, const Footprint& /*footprint*/,
                    Operation& /*operation*/) override {
    return refuse_other();
  }
  Result<void> note_section(RawBody /*body*/, Location /*where*/) override {
    return refuse_other();
  }
  void note_allocation(Tracked& /*block*/) override {}
  void note_failure(const Error& error) override {
    if (outcome_) outcome_ = error;
  }
  void end_declaration() noexcept override {}

  Result<void> refuse_other() {
    note_failure(
        call_.fail(cudaErrorNotSupported,
                   {"a node can become only a launch, a copy, a fill or a callback: for other "
                    "work, build the graph again and use GraphExec::update"}));
    return outcome_;
  }

  template <class Work>
  void take_note(const Work& work, const Footprint& footprint) {
    description = describe_node(work, context_->handle);
    hold(footprint);
    ++count_;
  }

  void hold(Tracked* owner) {
    if (owner == nullptr) return;
    if (is_lacking(owner)) return note_failure(explain_lack(owner, call_));
    if (owner->is_proxy)
      return static_cast<Proxy*>(owner)->resolve(*static_cast<Proxy*>(owner), declared);
    declared.push_back(Ref<Block>{owner});
  }

  void hold(const Footprint& footprint) {
    for (const Use& use : footprint.uses) hold(use.owner);
    if (footprint.has_addresses()) retain_blocks(footprint, found);
  }

  Call call_;
  Result<void> outcome_;
  int count_ = 0;
  List<std::byte> values_;
  List<void*> arguments_;
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail
