package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// loadBuiltins loads the library that NVRTC asks for by name when it first compiles. The copies in Python's wheels
// do not all look beside themselves for it, but they find one that is loaded already.
func loadBuiltins(folder, file string) {
	major, isNVRTC := strings.CutPrefix(file, "libnvrtc.so.")
	if !isNVRTC {
		return
	}
	entries, _ := os.ReadDir(folder) // without a folder, the system has found NVRTC and will find these too
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), "libnvrtc-builtins.so."+major+".") {
			_, _ = loader.Open(filepath.Join(folder, e.Name())) // compiling names the library if it is needed
		}
	}
}

// NVRTC 13 has dropped the GPUs before Turing.
const oldestFor13 = 75

// LoadFor is like [Load], and chooses a version that compiles for a compute capability.
func (n *NVRTC) LoadFor(capability int, folders []string) error {
	if capability >= oldestFor13 {
		return Load(n, folders)
	}
	what := fmt.Sprintf("NVRTC 12, the last that compiles for sm_%d", capability)
	return load(n, what, []string{"libnvrtc.so.12"}, folders)
}

// Identity returns what decides the machine code of a source, besides the source itself.
func (n *NVRTC) Identity(capability int) string {
	var major, minor int32
	n.Version(&major, &minor)
	return fmt.Sprintf("NVRTC %d.%d %q", major, minor, options(capability))
}

func options(capability int) []string {
	return []string{fmt.Sprint("--gpu-architecture=sm_", capability), "--std=c++17"}
}

// Build compiles CUDA C++ to machine code for a compute capability, such as 90.
func (n *NVRTC) Build(source string, capability int) ([]byte, error) {
	var program Handle
	var size uint64
	if s := n.Create(&program, Text(source), Text("kernel.cu"), 0, nil, nil); s != 0 {
		return nil, fmt.Errorf("NVRTC failed to start, with status %d", s)
	}
	defer n.Destroy(&program)
	var texts []*byte
	for _, option := range options(capability) {
		texts = append(texts, Text(option))
	}
	if s := n.Compile(program, int32(len(texts)), &texts[0]); s != 0 {
		n.LogSize(program, &size)
		log := make([]byte, size+1)
		n.Log(program, &log[0])
		return nil, fmt.Errorf("NVRTC cannot compile for sm_%d, with status %d: %s", capability, s, strings.TrimRight(string(log), "\x00\n"))
	}
	s := n.CubinSize(program, &size)
	cubin := make([]byte, size+1)
	if s != 0 || size == 0 || n.Cubin(program, &cubin[0]) != 0 {
		return nil, errors.New("NVRTC gave no machine code")
	}
	return cubin, nil
}
