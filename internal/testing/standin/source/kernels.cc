// NVRTC and the driver's calls for kernels. The machine code is the name of a library that g++ has made.

#include <dlfcn.h>
#include <atomic>
#include <nvrtc.h>
#include <unistd.h>

#include <csetjmp>
#include <fstream>
#include <sstream>
#include <ucontext.h>

#include "machine.h"

struct _nvrtcProgram {
  std::string source, library, log;
};

struct Thread {
  unsigned block, size, own;
  float (*shuffle)(float, int);
};

struct CUmod_st {
  void (*run)(const void*, const void*);
  const unsigned* sizes;
  Thread* thread;
  bool shuffles = true; // cleared once a warp finishes without shuffling
};

// The lanes of a warp are coroutines, which all stop at each shuffle.
static struct Warp {
  struct Lane {
    ucontext_t start;
    jmp_buf stop;
    bool done;
    unsigned shuffles;
    char stack[32 << 10];
  } lanes[32];
  float values[2][32];
  jmp_buf scheduler;
  int now;
  std::function<void()> body;

  static float shuffle(float value, int distance);
  static void enter();

  // Returns whether it shuffled.
  bool run(Thread* thread, unsigned first) {
    for (Lane& lane : lanes) lane.done = false, lane.shuffles = 0;
    for (bool going = true; going;) {
      for (now = 0; now < 32; now++) thread->own = first + now, resume(lanes[now]);
      going = !lanes[0].done;
      for (Lane& lane : lanes)
        if (lane.done == going) return machine.fault("the lanes of a warp part ways before a shuffle"), true;
    }
    return lanes[0].shuffles > 0;
  }

  // Switching contexts makes a system call for the signal mask. So a lane enters its context once, and then uses longjmp.
  void resume(Lane& lane) {
    if (_setjmp(scheduler)) return;
    if (lane.start.uc_stack.ss_sp) _longjmp(lane.stop, 1);
    getcontext(&lane.start);
    lane.start.uc_stack = {lane.stack, 0, sizeof lane.stack};
    makecontext(&lane.start, enter, 0);
    setcontext(&lane.start);
  }

  void pause() {
    if (!_setjmp(lanes[now].stop)) _longjmp(scheduler, 1);
  }
} warp;

void Warp::enter() {
  for (;; warp.pause()) warp.body(), warp.lanes[warp.now].done = true;
}

float Warp::shuffle(float value, int distance) {
  float* values = warp.values[warp.lanes[warp.now].shuffles++ % 2];
  values[warp.now] = value;
  warp.pause();
  return values[warp.now ^ distance];
}

extern "C" {

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int, const char* const*, const char* const*) {
  return *program = new _nvrtcProgram{source}, NVRTC_SUCCESS;
}

// Its machine code is good only for this build of the stand-in, so each has a version of its own.
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 0, *minor = (int)std::hash<std::string>{}(FOLDER), NVRTC_SUCCESS; }

static std::atomic<int64_t> compilations;
int64_t standinCompilations() { return compilations; }

nvrtcResult nvrtcCompileProgram(nvrtcProgram p, int, const char* const*) {
  compilations++;
  static std::mutex one;
  std::lock_guard<std::mutex> held(one);
  std::string name = FOLDER "/" + std::to_string(std::hash<std::string>()(p->source)), own = name + "-" + std::to_string(getpid());
  p->library = name + ".so";
  if (access(p->library.c_str(), F_OK) == 0) return NVRTC_SUCCESS;
  std::ofstream(own + ".cc") << p->source << "\nSTANDIN_EXPORTS\n";
  std::string command = "g++ -std=c++17 -O1 -fwrapv -shared -fPIC -nostdlib -Wl,-Bsymbolic -include '" FOLDER "/host.h' '" + own + ".cc' -o '" + own + "' -lm 2>'" + own + ".log'";
  bool failed = system(command.c_str()) != 0 || rename(own.c_str(), p->library.c_str()) != 0;
  p->log = (std::stringstream() << std::ifstream(own + ".log").rdbuf()).str();
  unlink((own + ".cc").c_str()), unlink((own + ".log").c_str());
  return failed ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* p) { return delete *p, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return *size = p->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) { return strcpy(log, p->log.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return *size = p->library.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* cubin) { return strcpy(cubin, p->library.c_str()), NVRTC_SUCCESS; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER;
  void* library = dlopen((const char*)image, RTLD_NOW);
  if (!library) return machine.fault(dlerror());
  *module = new CUmod_st{(decltype(CUmod_st::run))dlsym(library, "standinRun"), (unsigned*)dlsym(library, "standinSizes"), (Thread*)dlsym(library, "standinThread")};
  return machine.open++, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  return machine.open--, delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return *function = (CUfunction)module, strcmp(name, "run") ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned gy, unsigned gz, unsigned size, unsigned by, unsigned bz, unsigned, CUstream stream, void** parameters, void**) {
  ENTER;
  CUmodule k = (CUmodule)function;
  if (blocks == 0 || blocks >> 31 || size % 32 || size > 1024 || gy * gz * by * bz != 1 || k->sizes[0] + k->sizes[1] > 4096) return machine.fault("a wrong launch");
  std::vector<CUdeviceptr> uses((CUdeviceptr*)parameters[0], (CUdeviceptr*)parameters[0] + k->sizes[0] / 8);
  std::vector<char> words((char*)parameters[1], (char*)parameters[1] + k->sizes[1]);
  auto run = [=] {
    std::vector<char*> operands;
    for (CUdeviceptr at : uses) operands.push_back(machine.real((char*)at));
    warp.body = [&] { k->run(operands.data(), words.data()); };
    *k->thread = {0, size, 0, Warp::shuffle};
    if (k->shuffles) k->shuffles = warp.run(k->thread, 0); // the first warp is never idle
    else
      for (k->thread->own = 0; k->thread->own < 32; k->thread->own++) warp.body();
    for (size_t first = (size_t)blocks * size - 32; first > 0; first -= 32) { // the rest backwards, since no order is promised
      k->thread->block = first / size;
      if (k->shuffles) warp.run(k->thread, first % size);
      else
        for (int lane = 31; lane >= 0; lane--) k->thread->own = first % size + lane, warp.body();
    }
  };
  return machine.push(stream, {run, uses});
}
}
