// Package standin builds a library that replaces the CUDA driver, NVRTC and cuBLAS in tests. It
// compiles the kernels' source for the host, and delays queued work as long as the stream order
// allows, which exposes missing synchronization.
package standin

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/ebb/ebb/internal/device/gpu/driver"
)

//go:embed source
var source embed.FS

// Toolkit returns the folders of NVIDIA's headers and libraries, or skips the test.
func Toolkit(t testing.TB) (headers, libraries string) {
	home := os.Getenv("EBB_CUDA_HOME")
	if _, err := exec.LookPath("g++"); home == "" || err != nil || runtime.GOOS != "linux" {
		t.Skip("needs Linux, g++, and in EBB_CUDA_HOME a folder with CUDA's include and lib")
	}
	return filepath.Join(home, "include"), filepath.Join(home, "lib")
}

// Gauges are what the stand-in has counted so far.
type Gauges struct {
	// Open is the objects and mappings that have not been freed.
	Open func() int64 `c:"standinOpen"`
	// Faults are misuses, each of which is described on standard error.
	Faults func() int64 `c:"standinFaults"`
	// Overlaps are uploads that ran while an earlier product had not.
	Overlaps func() int64 `c:"standinOverlaps"`
	// Products are the cuBLAS products that have run.
	Products func() int64 `c:"standinProducts"`
	// Compilations are the kernels that NVRTC has been asked to compile.
	Compilations func() int64 `c:"standinCompilations"`
}

var built struct {
	sync.Once
	folder string
	gauges Gauges
	err    error
}

// Build returns the library's folder, or skips the test if there is no toolkit. The library, and the
// kernels that it compiles, are kept in the user's cache folder.
func Build(t testing.TB) (folder string, gauges *Gauges) {
	headers, _ := Toolkit(t)
	built.Do(func() {
		built.folder, built.err = build(headers)
		if built.err == nil {
			built.err = driver.Load(&built.gauges, []string{built.folder})
		}
	})
	if built.err != nil {
		t.Fatal(built.err)
	}
	return built.folder, &built.gauges
}

func build(headers string) (folder string, err error) {
	files, _ := fs.Sub(source, "source")
	names, _ := fs.Glob(files, "*")
	sum := sha256.New()
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		sum.Write(text)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	folder = filepath.Join(cache, fmt.Sprintf("ebb-standin-%.8x", sum.Sum(nil)))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	draft := fmt.Sprint(folder, "-", os.Getpid()) // the tests of several packages may be building it at once
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, files); err != nil {
		return "", err
	}
	compile := exec.Command("g++", "-std=c++17", "-O3", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-isystem", headers,
		fmt.Sprintf("-DFOLDER=%q", folder), "driver.cc", "kernels.cc", "blas.cc", "-o", "libcuda.so.1", "-ldl")
	compile.Dir = draft
	if out, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	err = errors.Join(os.Symlink("libcuda.so.1", draft+"/libnvrtc.so.12"), os.Symlink("libcuda.so.1", draft+"/libcublas.so.12"), os.Rename(draft, folder))
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return folder, err
}
