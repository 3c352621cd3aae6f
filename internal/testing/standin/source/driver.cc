// The driver's calls for devices, memory, streams and events.

#include "machine.h"

extern "C" {

// Counters for tests: objects that are still open, misuses, uploads that overtook a product, and products.
long standinOpen() { return machine.open + machine.reserved.size() + machine.mapped.size() + machine.pinned.size() + machine.streams.size(); }
long standinFaults() { return machine.faults; }
long standinOverlaps() { return machine.overlaps; }
long standinProducts() { return machine.products; }

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_INVALID_VALUE";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  std::lock_guard<std::recursive_mutex> held(machine.lock);
  return machine.open++, *context = (CUcontext)&machine, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  std::lock_guard<std::recursive_mutex> held(machine.lock);
  return machine.open--, CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER;
  return *total = capacity, *free = capacity - granule * machine.mapped.size(), CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) { return *bytes = granule, CUDA_SUCCESS; }

CUresult cuMemAddressReserve(CUdeviceptr* at, size_t size, size_t, CUdeviceptr, unsigned long long) {
  ENTER;
  if (size % granule) return machine.fault("a reservation is not of whole granules");
  *at = machine.reserved.empty() ? machine.base : machine.reserved.rbegin()->first + machine.reserved.rbegin()->second;
  if (*at + size > machine.base + addressSpace) return CUDA_ERROR_OUT_OF_MEMORY;
  return machine.reserved[*at] = size, CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr at, size_t size) {
  ENTER;
  if (machine.reserved[at] != size || machine.mapped.lower_bound(at) != machine.mapped.lower_bound(at + size)) return machine.fault("freed addresses are mapped, or were not reserved");
  return machine.reserved.erase(at), CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* memory, size_t size, const CUmemAllocationProp* like, unsigned long long) {
  ENTER;
  if (size != granule || like->type != CU_MEM_ALLOCATION_TYPE_PINNED || like->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return machine.fault("a wrong allocation");
  if (granule * machine.mapped.size() >= capacity) return CUDA_ERROR_OUT_OF_MEMORY;
  return *memory = ++machine.open, CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle) {
  ENTER;
  return machine.open--, CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr at, size_t size, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  ENTER;
  if (at % granule || size != granule || !machine.mapped.emplace(at, false).second) return machine.fault("a wrong mapping");
  mprotect(machine.real((char*)at), size, PROT_READ | PROT_WRITE);
  memset(machine.real((char*)at), 0xff, size);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr at, size_t, const CUmemAccessDesc* access, size_t) {
  ENTER;
  return machine.mapped.at(at) = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE, CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr at, size_t size) {
  ENTER;
  if (machine.inUse(at, size) || !machine.mapped.erase(at)) return machine.fault("unmapped memory is in use, or was not mapped");
  mmap(machine.real((char*)at), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** at, size_t size, unsigned) {
  ENTER;
  *at = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return machine.pinned[(CUdeviceptr)*at] = size, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* at) {
  ENTER;
  size_t size = machine.pinned.at((CUdeviceptr)at);
  if (machine.inUse((CUdeviceptr)at, size)) return machine.fault("freed host memory is in use");
  return munmap(at, size), machine.pinned.erase((CUdeviceptr)at), CUDA_SUCCESS;
}

static CUresult copy(CUdeviceptr dst, bool toHost, CUdeviceptr src, bool fromHost, size_t size, CUstream stream) {
  ENTER;
  auto fine = [&](CUdeviceptr at, bool host) { return host ? machine.isPinned(at, size) : machine.isMapped(at, size); };
  if (!fine(dst, toHost) || !fine(src, fromHost)) return machine.fault("a copy is outside mapped or pinned memory");
  if (dst < src + size && src < dst + size) return machine.fault("a copy overlaps itself");
  Work w{[=] { memcpy(machine.real((char*)dst), machine.real((char*)src), size); }, {dst, src}};
  w.upload = fromHost;
  return machine.push(stream, w);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t size, CUstream s) { return copy(dst, false, (CUdeviceptr)src, true, size, s); }
CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t size, CUstream s) { return copy((CUdeviceptr)dst, true, src, false, size, s); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream s) { return copy(dst, false, src, false, size, s); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ENTER;
  return machine.streams.push_back(*stream = new CUstream_st), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  if (!stream->queue.empty()) return machine.fault("a stream ends with work on it");
  machine.streams.erase(std::find(machine.streams.begin(), machine.streams.end(), stream));
  return delete stream, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  return machine.force(stream, stream->done + stream->queue.size()), CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER;
  return machine.push(stream, {nullptr, {}, event->stream, event->count});
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER;
  return machine.open++, *event = new CUevent_st, CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER;
  return machine.open--, delete event, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  return *event = {stream, stream->done + stream->queue.size()}, CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER;
  return event->stream && event->stream->done < event->count ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  if (event->stream) machine.force(event->stream, event->count);
  return CUDA_SUCCESS;
}
}
