// Package driver binds the CUDA driver, NVRTC and cuBLAS, without cgo. A test holds each
// signature, constant and struct here to NVIDIA's headers.
package driver

import "unsafe"

// The types that cross to C.
type (
	// Handle is any of the libraries' opaque pointers.
	Handle uintptr
	// Address is a CUdeviceptr.
	Address uint64
	// Pointer is a pointer that Go does not manage.
	Pointer uintptr
	// Status is a CUresult, an nvrtcResult or a cublasStatus_t. All are 0 for success.
	Status int32
)

// The constants that ebb uses.
const (
	NotReady             = 600
	CapabilityMajor      = 75
	CapabilityMinor      = 76
	HasVirtualMemory     = 102
	StreamNonBlocking    = 1
	EventWithoutTiming   = 2
	HostAllocDeviceMap   = 2
	AllocationTypePinned = 1
	LocationTypeDevice   = 1
	AccessReadWrite      = 3
	GranularityMinimum   = 0
	NotTransposed        = 0
	Transposed           = 1
)

// Location says whose memory is meant.
type Location struct {
	Type int32 `c:"type"`
	ID   int32 `c:"id"`
}

// Allocation describes physical memory.
type Allocation struct {
	Type        int32    `c:"type"`
	HandleTypes int32    `c:"requestedHandleTypes"`
	Location    Location `c:"location"`
	Win32       Pointer  `c:"win32HandleMetaData"`
	Flags       [8]byte  `c:"allocFlags"`
}

// Access says who may use a mapping.
type Access struct {
	Location Location `c:"location"`
	Flags    int32    `c:"flags"`
}

// CUDA is the driver. Each tag is the symbol that today's headers mean by a function's name.
type CUDA struct {
	Init            func(flags uint32) Status                                                                                                                  `c:"cuInit"`
	ErrorName       func(s Status, name **byte) Status                                                                                                         `c:"cuGetErrorName"`
	DeviceCount     func(count *int32) Status                                                                                                                  `c:"cuDeviceGetCount"`
	Device          func(device *int32, ordinal int32) Status                                                                                                  `c:"cuDeviceGet"`
	Attribute       func(value *int32, attribute, device int32) Status                                                                                         `c:"cuDeviceGetAttribute"`
	RetainContext   func(context *Handle, device int32) Status                                                                                                 `c:"cuDevicePrimaryCtxRetain"`
	ReleaseContext  func(device int32) Status                                                                                                                  `c:"cuDevicePrimaryCtxRelease_v2"`
	SetContext      func(context Handle) Status                                                                                                                `c:"cuCtxSetCurrent"`
	MemoryInfo      func(free, total *uint64) Status                                                                                                           `c:"cuMemGetInfo_v2"`
	Granularity     func(bytes *uint64, of *Allocation, option int32) Status                                                                                   `c:"cuMemGetAllocationGranularity"`
	ReserveAddress  func(at *Address, size, alignment uint64, wish Address, flags uint64) Status                                                               `c:"cuMemAddressReserve"`
	FreeAddress     func(at Address, size uint64) Status                                                                                                       `c:"cuMemAddressFree"`
	CreateMemory    func(memory *uint64, size uint64, like *Allocation, flags uint64) Status                                                                   `c:"cuMemCreate"`
	ReleaseMemory   func(memory uint64) Status                                                                                                                 `c:"cuMemRelease"`
	Map             func(at Address, size, offset, memory, flags uint64) Status                                                                                `c:"cuMemMap"`
	Unmap           func(at Address, size uint64) Status                                                                                                       `c:"cuMemUnmap"`
	SetAccess       func(at Address, size uint64, access *Access, count uint64) Status                                                                         `c:"cuMemSetAccess"`
	AllocHost       func(at *Pointer, size uint64, flags uint32) Status                                                                                        `c:"cuMemHostAlloc"`
	FreeHost        func(at Pointer) Status                                                                                                                    `c:"cuMemFreeHost"`
	Upload          func(dst Address, src Pointer, size uint64, stream Handle) Status                                                                          `c:"cuMemcpyHtoDAsync_v2"`
	Download        func(dst Pointer, src Address, size uint64, stream Handle) Status                                                                          `c:"cuMemcpyDtoHAsync_v2"`
	Copy            func(dst, src Address, size uint64, stream Handle) Status                                                                                  `c:"cuMemcpyDtoDAsync_v2"`
	CreateStream    func(stream *Handle, flags uint32) Status                                                                                                  `c:"cuStreamCreate"`
	DestroyStream   func(stream Handle) Status                                                                                                                 `c:"cuStreamDestroy_v2"`
	AwaitStream     func(stream Handle) Status                                                                                                                 `c:"cuStreamSynchronize"`
	StreamWaitEvent func(stream, event Handle, flags uint32) Status                                                                                            `c:"cuStreamWaitEvent"`
	CreateEvent     func(event *Handle, flags uint32) Status                                                                                                   `c:"cuEventCreate"`
	DestroyEvent    func(event Handle) Status                                                                                                                  `c:"cuEventDestroy_v2"`
	RecordEvent     func(event, stream Handle) Status                                                                                                          `c:"cuEventRecord"`
	QueryEvent      func(event Handle) Status                                                                                                                  `c:"cuEventQuery"`
	AwaitEvent      func(event Handle) Status                                                                                                                  `c:"cuEventSynchronize"`
	LoadModule      func(module *Handle, image unsafe.Pointer) Status                                                                                          `c:"cuModuleLoadData"`
	UnloadModule    func(module Handle) Status                                                                                                                 `c:"cuModuleUnload"`
	Function        func(function *Handle, module Handle, name *byte) Status                                                                                   `c:"cuModuleGetFunction"`
	Launch          func(function Handle, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32, stream Handle, parameters, extra *unsafe.Pointer) Status `c:"cuLaunchKernel"`
}

// NVRTC is the compiler.
type NVRTC struct {
	Version   func(major, minor *int32) Status                                                        `c:"nvrtcVersion"`
	Create    func(program *Handle, source, name *byte, headers int32, contents, names **byte) Status `c:"nvrtcCreateProgram"`
	Destroy   func(program *Handle) Status                                                            `c:"nvrtcDestroyProgram"`
	Compile   func(program Handle, count int32, options **byte) Status                                `c:"nvrtcCompileProgram"`
	LogSize   func(program Handle, size *uint64) Status                                               `c:"nvrtcGetProgramLogSize"`
	Log       func(program Handle, log *byte) Status                                                  `c:"nvrtcGetProgramLog"`
	CubinSize func(program Handle, size *uint64) Status                                               `c:"nvrtcGetCUBINSize"`
	Cubin     func(program Handle, cubin *byte) Status                                                `c:"nvrtcGetCUBIN"`
}

// BLAS is cuBLAS. Its matrices are column-major.
type BLAS struct {
	Create       func(blas *Handle) Status                         `c:"cublasCreate_v2"`
	Destroy      func(blas Handle) Status                          `c:"cublasDestroy_v2"`
	SetStream    func(blas, stream Handle) Status                  `c:"cublasSetStream_v2"`
	SetWorkspace func(blas Handle, at Pointer, size uint64) Status `c:"cublasSetWorkspace_v2"`
	Multiply     func(blas Handle, opA, opB, m, n, k int32, alpha *float32, a Pointer, lda int32, b Pointer, ldb int32,
		beta *float32, c Pointer, ldc int32) Status `c:"cublasSgemm_v2"`
	MultiplyStrided func(blas Handle, opA, opB, m, n, k int32, alpha *float32, a Pointer, lda int32, strideA int64, b Pointer, ldb int32, strideB int64,
		beta *float32, c Pointer, ldc int32, strideC int64, count int32) Status `c:"cublasSgemmStridedBatched"`
	MultiplyListed func(blas Handle, opA, opB, m, n, k int32, alpha *float32, a Pointer, lda int32, b Pointer, ldb int32,
		beta *float32, c Pointer, ldc, count int32) Status `c:"cublasSgemmBatched"`
}
