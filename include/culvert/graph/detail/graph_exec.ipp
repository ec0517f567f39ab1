#pragma once

#include <culvert/graph/detail/graph_launch.hpp>
#include <culvert/graph/graph_exec.hpp>
#include <culvert/work/quick_path.hpp>

namespace culvert {
inline namespace CULVERT_DETAIL_RELEASE {

CULVERT_DETAIL_BODY Result<GraphExec> GraphExec::adopt(cudaGraphExec_t exec, Location where) {
  const detail::Call call{"GraphExec::adopt", where};
  if (exec == nullptr) return call.invalid({"the handle is null"});
  CULVERT_DETAIL_ASSIGN(detail::Context* const context, detail::current_context(call));
  return GraphExec{detail::make_block<detail::ExecBlock>(
      *context, exec, detail::GraphBlock{*context, nullptr, {}})};
}

CULVERT_DETAIL_BODY Result<void> GraphExec::launch(const CallTarget& target) const {
  if (block_ && try_launch(detail::Internals::sink(target))) return {};
  return enqueue(target, Step::launch);
}

CULVERT_DETAIL_BODY Result<void> GraphExec::upload(const CallTarget& target) const {
  return enqueue(target, Step::upload);
}

CULVERT_DETAIL_BODY cudaGraphExec_t GraphExec::native() const noexcept {
  if (!block_) return nullptr;
  if (const std::unique_lock lock{block_->mutex, std::try_to_lock}; lock && block_->lease->contents)
    block_->lease->contents->note_launch();
  return block_->exec;
}

CULVERT_DETAIL_BODY Result<cudaGraphExec_t> GraphExec::release(Location where) {
  const detail::Call call{"GraphExec::release", where};
  CULVERT_DETAIL_TRY(detail::check_sole_owner(block_.get(), "executable graph", call));
  // A block found only by address may be a number that looks like one, so it causes no refusal.
  const detail::Lease& lease = *block_->lease;
  bool has_declared = lease.contents && lease.contents->holdings.has_declared();
  if (lease.patches) {
    for (const detail::Ref<detail::Patch>& patch : lease.patches->of_nodes)
      has_declared = has_declared || (patch && patch->holdings.has_declared());
  }
  if (!block_->tied && has_declared) {
    return call.fail(cudaErrorIllegalState, {"the raw handle would not keep the graph's buffers "
                                             "alive: instantiate with {.raw_launches = true}"});
  }
  const auto block = std::move(block_);
  return std::exchange(block->exec, nullptr);
}

CULVERT_DETAIL_BODY std::string culvert_describe(const GraphExec& exec) {
  if (!exec.block_) return "GraphExec(empty)";
  return detail::text({"GraphExec(", static_cast<const void*>(exec.block_->exec), ")"});
}

CULVERT_DETAIL_BODY detail::Tracked* GraphExec::block() const noexcept {
  return block_ ? block_.get() : detail::moved_from_owner();
}

CULVERT_DETAIL_BODY bool GraphExec::try_launch(const detail::Sink& sink) const {
  detail::QuickPath quick{sink};
  const std::unique_lock lock{block_->mutex, std::try_to_lock};
  if (!lock.owns_lock() || quick.is_ordered() || block_->lease->has_host_work()) return false;
  if (block_->lease->has_value_waits() && detail::lifetimes().has_ordered_streams) return false;
  if (detail::may_have_host_work() && block_->lease->has_pageable_source()) return false;
  block_->count_use();
  quick.admit(block_->disposer.get());
  if (!block_->lease->holds_nothing()) quick.admit(block_->lease.get());
  detail::Lane* const lane = sink.recording == nullptr ? quick.lane() : nullptr;
  if (lane == nullptr || lane->stream_context.parent != nullptr) return false;
  const auto launch = [&] { return detail::driver().GraphLaunch(block_->exec, sink.stream); };
  return quick.send([&] { return lane->send_graph(launch); });
}

CULVERT_DETAIL_BODY Result<void> GraphExec::enqueue(const CallTarget& target, Step step) const {
  const bool launches = step == Step::launch;
  const char* const name = launches ? "GraphExec::launch" : "GraphExec::upload";
  detail::Ref<detail::Lease> lease;  // An update must not release it before its use is fenced.
  return detail::enqueue_on(target, name, [&](detail::Operation& operation) -> Result<void> {
    const detail::Call& call = operation.call;
    if (!block_) return call.moved_from("executable graph");
    if (operation.capture) return call.refused_in_capture("CUDA cannot capture a graph's launch");
    if (launches && operation.is_ordered) {
      CULVERT_DETAIL_TRY(
          operation.take_turn([this](detail::VisitUse visit) { block_->each_touch(visit); }));
    }
    if (launches && detail::may_have_host_work()) {
      std::unique_lock lock{block_->mutex};
      const bool reads_now = block_->lease->has_pageable_source();
      lock.unlock();
      if (reads_now) CULVERT_DETAIL_TRY(operation.await_host_work());
    }

    return detail::with_reclaim([&]() -> Result<void> {
      lease.reset();
      const std::scoped_lock lock{block_->mutex};
      const detail::PostponedReleases postponed;
      if (!block_->lease->holds_nothing()) lease = block_->lease;
      if (launches) {
        block_->count_use();
      } else {
        ++block_->uses;
      }
      CULVERT_DETAIL_TRY(operation.admit(block_->disposer.get()));
      CULVERT_DETAIL_TRY(operation.admit(lease.get()));
      if (launches) {
        // What the watcher has noted about the graph does not hold once its nodes were changed.
        operation.watch({.kind = detail::Activity::Kind::graph,
                         .graph = block_->lease->patches ? nullptr : block_->lease->contents.get(),
                         .exec = block_.get()});
      }
      const auto upload = [&] {
        return detail::driver().GraphUpload(block_->exec, operation.stream);
      };
      CULVERT_DETAIL_TRY(call(launches ? detail::launch_graph(block_->exec, operation)
                                       : operation.lane->send_graph(upload)));
      if (launches && block_->lease->has_value_waits())
        CULVERT_DETAIL_TRY(detail::note_value_wait(operation));
      // Once the lock is free, `update_node` takes this launch to be counted.
      if (block_->lease->patches) operation.lane->note_work(operation.stream, true);
      return launches && block_->lease->has_host_work() ? operation.note_host_work()
                                                        : Result<void>{};
    });
  });
}

}  // namespace CULVERT_DETAIL_RELEASE
}  // namespace culvert
