#pragma once

// The state of the simulated driver. One lock guards it all, which each `DriverCall` holds.

#include "simulator/profile.hpp"

#include <culvert/core/detail/driver.hpp>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace simulator {

using culvert::detail::address_of;
using culvert::detail::Driver;
using culvert::detail::to_pointer;

// Calls: machine.cpp

/// Holds the machine's lock. ThreadSanitizer sees neither that nor what is done under it, since the
/// lock would order all threads that call the driver, and so hide their races.
class DriverCall {
 public:
  explicit DriverCall(const char* name);
  ~DriverCall();
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;
};

/// Shows ThreadSanitizer an order that CUDA does promise: from `publish` to `receive` of one key.
void publish(const void* key);
void receive(const void* key);

/// Gives the lock up, and lets ThreadSanitizer see, for a callback that was given `data`.
class CallbackScope {
 public:
  explicit CallbackScope(const void* data);
  ~CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
};

/// `call(data)` as queued work. It runs on a copy, which ThreadSanitizer knows to be the thread's.
template <class Call>
std::function<void()> as_callback(Call call, void* data) {
  publish(data);
  return [queued = std::pair{call, data}] {
    const auto copy = queued;
    const CallbackScope scope{copy.second};
    copy.first(copy.second);
  };
}

/// Ends the current call with an error that the real driver gives too.
[[noreturn]] void refuse(CUresult status);
/// Ends the test, for what the real driver would punish only by chance.
[[noreturn]] void violation(const std::string& what);

/// Runs the body of an entry point, and turns `refuse` into its status.
CUresult run_call(const char* name, const std::function<void()>& body) noexcept;

/// What is not filled in by `SIMULATE` is a violation to call.
Driver& table();

template <auto Body>
inline const char* name_of = "";

template <auto Body, class... Args>
CUresult CUDAAPI entry_point(Args... args) noexcept {
  return run_call(name_of<Body>, [&] { Body(args...); });
}

/// Opens the definition of the driver's function `cu<name>`, which succeeds by returning.
#define SIMULATE(name, ...)                                                                 \
  void simulate_##name(__VA_ARGS__);                                                        \
  const bool serves_##name =                                                                \
      (name_of<simulate_##name> = "cu" #name, table().name = entry_point<simulate_##name>); \
  void simulate_##name(__VA_ARGS__)

/// The objects of one kind. The value of a destroyed handle is soon given out again.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object);

  std::shared_ptr<Object> at(Handle handle) const {
    const auto found = live.find(handle);
    if (found == live.end()) violation(std::string{"use of a destroyed or unknown "} + kind_);
    return found->second;
  }

  std::shared_ptr<Object> remove(Handle handle) {
    auto object = at(handle);
    live.erase(handle);
    spare_.push_back(handle);
    return object;
  }

  std::map<Handle, std::shared_ptr<Object>> live;

 private:
  const char* kind_;
  std::vector<Handle> spare_;
};

// Order: schedule.cpp

using StreamId = std::size_t;
/// A stream's operations are numbered from 1.
using Tick = std::uint64_t;
/// A vector clock: for each stream, the last of its operations that comes before some point.
using Clock = std::map<StreamId, Tick>;

struct Progress {
  Tick done = 0;
  Tick seen = 0;  ///< The host has been told that this much is done.
};

/// Adds `other`, and drops what the host has seen, which comes before everything.
void merge(Clock& clock, const Clock& other);
/// Whether what is enqueued at `clock` is sure to follow that operation, or all of `earlier`.
bool follows(const Clock& clock, StreamId stream, Tick tick);
bool follows(const Clock& clock, const Clock& earlier);
bool is_done(const Clock& clock);
/// Blocks until all of `clock` is done, and notes that the host has seen it.
void await(Clock clock);
/// All that has been enqueued in the machine.
Clock everything();

struct Access {
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  bool writes = false;
};

struct Event;

/// One operation of a stream or a graph.
struct Work {
  std::vector<Access> accesses{};
  std::function<void()> run{};
  std::function<bool()> may_run{};  ///< Holds the stream up while it gives false.
  bool on_host = false;             ///< `run` is a callback.
  bool is_kernel = false;
  std::shared_ptr<Event> records{};
  std::shared_ptr<Event> awaits{};
};

struct Context {
  unsigned long long id;
  int device;
  StreamId legacy_stream = 0;  ///< 0 until it is used.
  bool is_active = false;
  std::set<int> peers{};  ///< The devices whose plain memory it may reach.
};

struct Capture;

struct Stream {
  struct Pending {
    Work work;
    Clock after;
  };

  StreamId id = 0;
  Context* context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  bool is_legacy = false;
  Clock clock;  ///< What its next operation follows.
  Tick ticks = 0;
  std::deque<Pending> queue;
  std::shared_ptr<Capture> capture;
  Clock captured;  ///< Like `clock`, for the operations of `capture`.
  std::thread::id claimed_by;
};
using StreamPtr = std::shared_ptr<Stream>;

/// Checks `work` against the order so far, and queues it. Not for a capturing stream.
void enqueue(const StreamPtr& stream, Work work);
/// The loop of the thread that runs callbacks, or of the one that runs all other work.
[[noreturn]] void run_work(bool on_host);

// Contexts: devices.cpp

Context& current_context();
Context& context_of(CUcontext handle);

// Streams and events: streams.cpp

struct Event {
  bool destroyed = false;
  bool recorded = false;
  Clock clock;
  std::shared_ptr<Capture> capture;  ///< If it was last recorded in one, `clock` is of that.
};

/// The stream that this call names, which it is then inside of until it returns.
StreamPtr touch(CUstream handle);
/// Notes that this call is inside `stream`, or inside all streams if that is null. It is a
/// violation if that overlaps with another thread's call, and either changes the stream's capture.
void visit(const Stream* stream, bool changes_capture);
/// Lets other threads run in the middle of this call.
void keep_instead(bool changes_capture);

// Captures and graphs: captures.cpp, graphs.cpp

/// Its callback is queued when the last pointer to it goes.
struct UserObject {
  std::function<void()> destroy;
  Clock launches;
};

struct Graph {
  /// In an order in which they may run. A child graph is one node with many operations.
  std::vector<std::vector<Work>> nodes;
  std::vector<std::shared_ptr<UserObject>> objects;
  Clock last_launch;  ///< Of an executable.
};

struct Capture {
  cuuint64_t id = 0;
  CUstreamCaptureMode mode{};
  std::thread::id thread;
  CUgraph graph = nullptr;
  std::vector<StreamPtr> streams;  ///< The first began it. Empty once it has ended.
  bool invalidated = false;
};

/// Enqueues `work`, or adds it to the stream's capture.
void submit(const StreamPtr& stream, Work work);
[[noreturn]] void ruin(Capture& capture, CUresult status = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
void require_valid(const Capture& capture);
/// For a call that a capture forbids unless this thread's mode is relaxed.
void check_capture_mode();
/// A wait that forks or joins.
void wait_in_capture(const StreamPtr& stream, const Event& event);

// Memory: memory.cpp

struct Pool {
  struct Freed {
    CUdeviceptr address;
    Clock clock;
  };

  bool on_host = false;
  int device = 0;
  std::set<int> users;  ///< The devices that may reach it.
  std::size_t keep_limit = 0;
  std::size_t used = 0;
  std::size_t reserved = 0;
  std::multimap<std::size_t, Freed> freed;  ///< By size.
};

struct Allocation {
  struct Use {
    Access access;
    StreamId stream;
    Tick tick;
  };

  std::size_t bytes = 0;
  unsigned long long id = 0;
  bool on_host = false;
  bool managed = false;
  Context* context = nullptr;  ///< Null for pool memory.
  int device = 0;
  CUmemoryPool pool_handle = nullptr;
  std::shared_ptr<Pool> pool;
  Clock ready_fence;
  std::vector<Use> uses;  ///< Those that no later one is known to follow.
};

struct Registered {
  std::size_t bytes;
  unsigned long long id;
};

/// Also if it is registered.
bool is_pageable(CUdeviceptr address);
bool is_registered(CUdeviceptr address);
/// The allocation that holds `address`, with its start. Null if there is none.
std::pair<CUdeviceptr, Allocation*> find_allocation(CUdeviceptr address);
/// Whether kernels in `context` may use `address`.
bool reaches(const Context& context, CUdeviceptr address);
/// Without concurrent managed access: makes the host crash if it touches managed memory.
void lock_managed_memory(bool locked);
/// Checks an access by the newest operation of `stream`, and notes it.
void check_access(const Stream& stream, const Access& access);
/// What a synchronization does to the pools.
void apply_keep_limits();

// Copies, fills, kernels and callbacks: work.cpp, kernels.cpp

struct Kernel {
  const char* name;
  std::vector<std::size_t> parameter_sizes;
  std::function<Work(void** arguments)> bind;
};

/// Null unless `address` is one of support/kernels.hpp.
const Kernel* find_kernel(const void* address);

Work copy_work(CUdeviceptr to, CUdeviceptr from, std::size_t bytes);
Work fill_work(CUdeviceptr to, unsigned value, std::size_t element_size, std::size_t count);
Work kernel_work(CUfunction function, void** arguments);
Work host_work(CUhostFn function, void* data);

struct Thread {
  const char* call = "";
  bool in_callback = false;
  Context* context = nullptr;
  int device = 0;  ///< Of its last `cudaSetDevice`.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  StreamId default_stream = 0;  ///< 0 until it is used.
};
Thread& this_thread();

struct Machine {
  struct Visit {
    const Thread* thread;
    const Stream* stream;
    bool changes_capture;
  };

  std::mutex mutex;
  std::condition_variable_any work_arrived, work_done;
  std::minstd_rand random;
  std::uintptr_t last_handle = 0x1000;
  std::optional<std::string> violations;  ///< Set while a test expects some.

  std::deque<Context> contexts;  ///< The primary one of each device, then the others.
  std::size_t capacity = std::size_t{1} << 30;

  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUmemoryPool, Pool> pools{"pool"};
  std::map<int, CUmemoryPool> current_pools;  ///< By device. Null stands for the default one.
  Handles<CUgraph, Graph> graphs{"graph"};
  Handles<CUgraphExec, Graph> executables{"executable graph"};
  Handles<CUuserObject, UserObject> user_objects{"user object"};
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  std::map<CUdeviceptr, Registered> registered;
  unsigned long long last_buffer_id = 0;
  std::map<CUevent, const Context*> event_contexts;

  std::vector<Progress> progress{{}};      ///< By stream id, from 1.
  std::map<StreamId, StreamPtr> defaults;  ///< The legacy stream and the threads' own.
  std::map<StreamId, StreamPtr> busy;      ///< Those with work, even if destroyed.
  std::deque<UserObject> dying;
  std::set<std::shared_ptr<Capture>> captures;
  std::vector<Visit> visits;
  int waiters = 0;
  int queued_kernels = 0;
};
Machine& machine();

inline std::size_t pick(std::size_t count) { return machine().random() % count; }

template <class Handle, class Object>
Handle Handles<Handle, Object>::add(std::shared_ptr<Object> object) {
  if (spare_.empty() || (spare_.size() < 16 && pick(2) == 0)) {
    spare_.push_back(reinterpret_cast<Handle>(machine().last_handle += 16));
  }
  Handle handle = spare_.back();
  spare_.pop_back();
  live[handle] = std::move(object);
  return handle;
}

}  // namespace simulator
