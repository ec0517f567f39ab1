// One thread serves many requests at once. Each is a coroutine that enqueues its work and suspends
// until the answer is back, so the thread never waits for the GPU, and sleeps when it has nothing
// to do.

#include <culvert/culvert.hpp>
#include <culvert/memory/read_back_async.hpp>

#include <condition_variable>
#include <coroutine>
#include <cstdio>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

namespace cu = culvert;

__global__ void count_primes(int limit, int* count) {
  const int n = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  bool is_prime = n >= 2 && n < limit;
  for (int d = 2; is_prime && d * d <= n; ++d) is_prime = n % d != 0;
  if (is_prime) atomicAdd(count, 1);
}

/// Stands in for your own event loop, such as Asio's.
class Loop {
 public:
  void post(cu::ReadyTask task) {
    const std::scoped_lock lock{mutex_};
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

  void run_one() {
    std::unique_lock lock{mutex_};
    posted_.wait(lock, [this] { return !tasks_.empty(); });
    const cu::ReadyTask task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<cu::ReadyTask> tasks_;
};

/// An executor is any callable that takes a task.
struct OnLoop {
  void operator()(cu::ReadyTask task) const { loop->post(std::move(task)); }
  Loop* loop;
};

/// A coroutine that nobody waits for.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

struct Request {
  int limit;
  int expected;
};

struct Server {
  Loop loop;
  int open = 0;
  int right = 0;
};

/// The buffer goes out of scope at once. Its memory stays until the work is done.
cu::Result<cu::Completion<int>> start(const cu::Stream& stream, int limit) {
  CULVERT_ASSIGN(auto count, cu::Buffer<int>::zeros(stream, 1));
  CULVERT_TRY(
      cu::launch(stream, cu::LaunchConfig::for_elements(limit), count_primes, limit, count));
  return cu::read_element_async(stream, count);
}

Detached serve(Server& server, const cu::Stream& stream, Request request) {
  ++server.open;
  const auto started = start(stream, request.limit);
  cu::Result<int> primes = 0;
  if (started) {
    primes = co_await started->on(OnLoop{&server.loop});
  } else {
    primes = started.error();
  }
  if (!primes) std::printf("%s\n", primes.error().message().c_str());
  if (primes && *primes == request.expected) ++server.right;
  --server.open;
}

cu::Result<bool> run() {
  std::vector<cu::Stream> streams(4);
  for (cu::Stream& stream : streams) {
    CULVERT_ASSIGN(stream, cu::Stream::create());
  }
  const Request kinds[] = {{100, 25}, {10'000, 1229}, {1'000'000, 78498}};
  constexpr int requests = 300;
  Server server;
  for (std::size_t i = 0; i < requests; ++i) serve(server, streams[i % 4], kinds[i % 3]);
  std::printf("%d requests are open at once\n", server.open);
  while (server.open != 0) server.loop.run_one();
  std::printf("%d of %d answers are right\n", server.right, requests);
  return server.right == requests;
}

int main() {
  if (const auto devices = cu::Device::count(); !devices) {
    std::printf("This example needs a GPU: %s\n", devices.error().cause().c_str());
    return 77;
  }
  const cu::Result<bool> right = run();
  if (!right) std::printf("%s\n", right.error().message().c_str());
  return right && *right ? 0 : 1;
}
