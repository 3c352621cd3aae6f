// The state of the simulated GPU.
//
// Its memory has two address ranges. The host gets addresses that always fault, and queued work
// uses a second range that is accessible only while the memory is mapped. One stream, chosen at
// random from time to time, runs only when something waits for it.

#include <cublas_v2.h>
#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <vector>

const size_t granule = 2 << 20, addressSpace = 1ull << 40, capacity = 8ull << 30;

struct Work {
  std::function<void()> run;
  std::vector<CUdeviceptr> uses;
  CUstream after = nullptr; // if set, this work waits until that stream has finished count items
  size_t count = 0;
  bool product = false, upload = false;
  size_t serial = 0;
};

struct CUstream_st {
  std::deque<Work> queue;
  size_t done = 0;
};

struct CUevent_st {
  CUstream stream = nullptr;
  size_t count = 0;
};

struct Machine {
  std::recursive_mutex lock;
  char* const space = (char*)mmap(nullptr, 2 * addressSpace + granule, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  const CUdeviceptr base = ((CUdeviceptr)space + granule - 1) / granule * granule;
  std::map<CUdeviceptr, size_t> reserved, pinned;
  std::map<CUdeviceptr, bool> mapped; // whether access was granted
  std::vector<CUstream> streams;
  std::mt19937 random;
  size_t slow = 0, serial = 0;
  long open = 0, faults = 0, overlaps = 0, products = 0;

  CUresult fault(const char* what) {
    fprintf(stderr, "stand-in GPU: %s\n", what);
    faults++;
    return CUDA_ERROR_INVALID_VALUE;
  }

  bool onDevice(CUdeviceptr at) const { return at >= base && at < base + addressSpace; }
  template <typename T> T* real(T* at) const { return onDevice((CUdeviceptr)at) ? (T*)((CUdeviceptr)at + addressSpace) : at; }

  bool isPinned(CUdeviceptr at, size_t size) const {
    auto found = pinned.upper_bound(at);
    return found != pinned.begin() && (--found, at + size <= found->first + found->second);
  }

  bool isMapped(CUdeviceptr at, size_t size) const {
    for (CUdeviceptr g = at / granule * granule; g < at + size; g += granule)
      if (!mapped.count(g) || !mapped.at(g)) return false;
    return true;
  }

  bool inUse(CUdeviceptr from, size_t size) const {
    for (CUstream s : streams)
      for (const Work& w : s->queue)
        if (std::any_of(w.uses.begin(), w.uses.end(), [&](CUdeviceptr at) { return at >= from && at < from + size; })) return true;
    return false;
  }

  void step(CUstream s) {
    Work w = std::move(s->queue.front());
    s->queue.pop_front();
    if (w.after) force(w.after, w.count);
    for (CUstream other : streams)
      overlaps += w.upload && std::any_of(other->queue.begin(), other->queue.end(), [&](const Work& k) { return k.product && k.serial < w.serial; });
    if (w.run) w.run();
    products += w.product;
    s->done++;
  }

  void force(CUstream s, size_t count) {
    while (s->done < count) step(s);
  }

  CUresult push(CUstream s, Work w) {
    if (std::find(streams.begin(), streams.end(), s) == streams.end()) return fault("no such stream");
    for (CUdeviceptr at : w.uses)
      if (at != 0 && !isMapped(at, 1) && !isPinned(at, 1)) return fault("an operand is neither mapped nor pinned");
    w.serial = ++serial;
    s->queue.push_back(std::move(w));
    if (random() % 48 == 0) slow = random();
    for (size_t i = 0; i < streams.size(); i++) {
      auto& queue = streams[i]->queue;
      while (queue.size() > 1000 || (i != slow % streams.size() && !queue.empty() && (!queue[0].after || queue[0].after->done >= queue[0].count))) step(streams[i]);
    }
    return CUDA_SUCCESS;
  }
};

inline Machine machine;
inline thread_local CUcontext current;

#define ENTER                              \
  std::lock_guard<std::recursive_mutex> held(machine.lock); \
  if (!current) return machine.fault("the thread has no context")
