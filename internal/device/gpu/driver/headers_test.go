package driver_test

import (
	"fmt"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/ebb/ebb/internal/device/gpu/driver"
	"github.com/ebb/ebb/internal/testing/ebbtest"
	"github.com/ebb/ebb/internal/testing/standin"
)

// Each Go type has a pattern that a C type must fit.
const patterns = `
#include <cuda.h>
#include <nvrtc.h>
#include <cublas_v2.h>
#include <cstddef>
#include <string_view>
#include <type_traits>
using namespace std;
#define TEXT(x) #x
#define EXPANDED(x) TEXT(x)
template <size_t N, bool Signed> struct Whole { template <class T> static constexpr bool fits = sizeof(T) == N && (is_enum_v<T> || is_integral_v<T> && (N == 1 || is_signed_v<T> == Signed)); };
struct Opaque { template <class T> static constexpr bool fits = is_pointer_v<T>; };
template <class C> struct Just { template <class T> static constexpr bool fits = is_same_v<remove_cv_t<T>, C>; };
template <class P> struct To { template <class T> static constexpr bool fits = is_pointer_v<T> && P::template fits<remove_pointer_t<T>>; };
template <class... P, class R, class... A> constexpr bool takes(R (*)(A...)) { return Whole<4, true>::fits<R> && (P::template fits<A> && ...); }
`

var structs = map[reflect.Type]string{
	reflect.TypeFor[driver.Location](): "CUmemLocation", reflect.TypeFor[driver.Allocation](): "CUmemAllocationProp", reflect.TypeFor[driver.Access](): "CUmemAccessDesc",
}

var constants = map[string]int{
	"CUDA_SUCCESS": 0, "NVRTC_SUCCESS": 0, "CUBLAS_STATUS_SUCCESS": 0, "CUDA_ERROR_NOT_READY": driver.NotReady,
	"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": driver.CapabilityMajor, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": driver.CapabilityMinor,
	"CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": driver.HasVirtualMemory, "CU_STREAM_NON_BLOCKING": driver.StreamNonBlocking,
	"CU_EVENT_DISABLE_TIMING": driver.EventWithoutTiming, "CU_MEMHOSTALLOC_DEVICEMAP": driver.HostAllocDeviceMap,
	"CU_MEM_ALLOCATION_TYPE_PINNED": driver.AllocationTypePinned, "CU_MEM_LOCATION_TYPE_DEVICE": driver.LocationTypeDevice,
	"CU_MEM_ACCESS_FLAGS_PROT_READWRITE": driver.AccessReadWrite, "CU_MEM_ALLOC_GRANULARITY_MINIMUM": driver.GranularityMinimum,
	"CUBLAS_OP_N": driver.NotTransposed, "CUBLAS_OP_T": driver.Transposed,
}

func pattern(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return "To<" + pattern(t.Elem()) + ">"
	case reflect.Uintptr, reflect.UnsafePointer:
		return "Opaque"
	case reflect.Float32:
		return "Just<float>"
	case reflect.Struct:
		return "Just<" + structs[t] + ">"
	}
	return fmt.Sprintf("Whole<%d, %v>", t.Size(), reflect.Zero(t).CanInt())
}

func claims(libraries ...reflect.Type) (all []string) {
	for _, library := range libraries {
		for f := range library.Fields() {
			var parameters []string
			for in := range f.Type.Ins() {
				parameters = append(parameters, pattern(in))
			}
			symbol := f.Tag.Get("c")
			all = append(all, fmt.Sprintf("takes<%s>(%s)", strings.Join(parameters, ", "), symbol),
				fmt.Sprintf("string_view(EXPANDED(%s)) == %q", regexp.MustCompile(`_v\d$`).ReplaceAllString(symbol, ""), symbol))
		}
	}
	for t, name := range structs {
		all = append(all, fmt.Sprintf("sizeof(%s) == %d", name, t.Size()))
		for f := range t.Fields() {
			all = append(all, fmt.Sprintf("offsetof(%s, %s) == %d && sizeof(%[1]s::%[2]s) == %[4]d", name, f.Tag.Get("c"), f.Offset, f.Type.Size()))
		}
	}
	for name, value := range constants {
		all = append(all, fmt.Sprintf("%s == %d", name, value))
	}
	return all
}

func prove(t *testing.T, claims []string) error {
	headers, _ := standin.Toolkit(t)
	compiler := exec.Command("g++", "-std=c++17", "-fsyntax-only", "-isystem", headers, "-x", "c++", "-")
	source := patterns
	for _, claim := range claims {
		source += fmt.Sprintf("static_assert(%s, %q);\n", claim, claim)
	}
	compiler.Stdin = strings.NewReader(source)
	if out, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func TestTheBindingsAgreeWithTheHeaders(t *testing.T) {
	ebbtest.Check(t, prove(t, claims(reflect.TypeFor[driver.CUDA](), reflect.TypeFor[driver.NVRTC](), reflect.TypeFor[driver.BLAS]())))
}

func TestAWrongBindingDoesNot(t *testing.T) {
	err := prove(t, claims(reflect.TypeFor[struct {
		Narrow func(free, total *uint32) driver.Status  `c:"cuMemGetInfo_v2"`
		Old    func(stream driver.Handle) driver.Status `c:"cuStreamDestroy"`
	}]()))
	ebbtest.Says(t, err, "failed: takes<To<Whole<4, false>>")
	ebbtest.Says(t, err, "failed: string_view(EXPANDED(cuStreamDestroy))")
}

func TestAMissingLibraryIsNamed(t *testing.T) {
	if err := driver.Load(new(driver.CUDA), []string{t.TempDir()}); err != nil {
		ebbtest.Says(t, err, "cannot load the NVIDIA driver (libcuda.so.1)")
	} else {
		t.Skip("this machine has the driver")
	}
}
