// Package libmpi is the transport that calls an MPI library through the standard ABI of MPI 5, with no cgo.
package libmpi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/ebb/ebb/internal/sys/dynlib"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// The constants of the standard ABI.
const (
	commWorld        = 0x101
	errorsReturn     = 0x143
	typeByte         = 0x247
	threadSerialized = 2048
	maxErrorString   = 512
)

// A status is MPI_Status.
type status [8]int32

// Transport implements ranks.Transport.
type Transport struct {
	library    dynlib.Library
	rank, size int32

	initThread   func(argc, argv uintptr, required int32, provided *int32) int32
	finalize     func() int32
	commRank     func(comm uintptr, rank *int32) int32
	commSize     func(comm uintptr, size *int32) int32
	onError      func(comm, handler uintptr) int32
	errorString  func(code int32, text *byte, length *int32) int32
	isend, irecv postFunc
	test         func(request *ranks.Request, done *int32, s *status) int32
	getCount     func(s *status, datatype uintptr, count *int64) int32

	// MPI writes its results here, which spares each call an allocation.
	request ranks.Request
	done    int32
	status  status
	count   int64
}

type postFunc func(data *byte, count int64, datatype uintptr, peer, tag int32, comm uintptr, request *ranks.Request) int32

// settings are for the libraries under MPI, and are applied unless the user has set them.
var settings = map[string]string{
	// UCX's signal handlers would take the signals by which Go recovers from a nil pointer.
	"UCX_ERROR_SIGNALS": "",
	// These caches remember which pages are registered with a network card until libc unmaps them.
	// Go unmaps pages without libc, so they would go on to send stale memory.
	"UCX_RCACHE_ENABLE":     "n",
	"FI_MR_CACHE_MAX_COUNT": "0",
}

var opened atomic.Bool

// Open loads the library and starts MPI, which waits for the other ranks. A process can do so only once.
func Open() (*Transport, error) {
	if opened.Swap(true) {
		return nil, errors.New("MPI can be started only once in a process")
	}
	for name, value := range settings {
		if _, set := os.LookupEnv(name); !set {
			if err := os.Setenv(name, value); err != nil {
				return nil, err
			}
		}
	}
	t := new(Transport)
	if err := t.load(); err != nil {
		return nil, err
	}
	var provided int32
	if code := t.initThread(0, 0, threadSerialized, &provided); code != 0 {
		return nil, fmt.Errorf("MPI failed to start, with code %d", code)
	}
	if provided < threadSerialized {
		return nil, errors.New("this MPI library cannot be called from several threads in turn: use one that has MPI_THREAD_SERIALIZED")
	}
	return t, errors.Join(t.check(t.onError(commWorld, errorsReturn)), t.check(t.commRank(commWorld, &t.rank)), t.check(t.commSize(commWorld, &t.size)))
}

func (t *Transport) load() error {
	const advice = "install MPICH 5 or another MPI that has the standard ABI, and name the folder of the library in EBB_MPI_PATH"
	var err, first error
	for _, file := range candidates() {
		t.library, err = dynlib.Loader{Feature: "MPI", Plugins: true}.Open(file)
		if err == nil {
			break
		}
		if first == nil || exists(file) {
			first = err
		}
	}
	if err != nil {
		return fmt.Errorf("cannot load MPI: %s: %w", advice, first)
	}
	for name, function := range map[string]any{
		"MPI_Init_thread": &t.initThread, "MPI_Finalize": &t.finalize, "MPI_Comm_rank": &t.commRank, "MPI_Comm_size": &t.commSize,
		"MPI_Comm_set_errhandler": &t.onError, "MPI_Error_string": &t.errorString,
		"MPI_Isend_c": &t.isend, "MPI_Irecv_c": &t.irecv, "MPI_Test": &t.test, "MPI_Get_count_c": &t.getCount,
	} {
		if err := t.library.Bind(function, name); err != nil {
			return fmt.Errorf("cannot use this MPI: %s: %w", advice, err)
		}
	}
	return nil
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// candidates lists the files to try. A bare name is looked for on the system's library path.
func candidates() (files []string) {
	folders := filepath.SplitList(os.Getenv("EBB_MPI_PATH"))
	if len(folders) == 0 {
		folders = append(launcherFolders(), "")
	}
	for _, folder := range folders {
		files = append(files, filepath.Join(folder, "libmpi_abi.so.1"), filepath.Join(folder, "libmpi_abi.so"))
	}
	return files
}

// launcherFolders returns the library folder of the installation whose launcher started this process,
// perhaps through a script. That is the library which is sure to understand the launcher.
func launcherFolders() []string {
	for pid := fmt.Sprint(os.Getppid()); pid != "" && pid != "0"; {
		program, _ := os.Readlink("/proc/" + pid + "/exe") // another user's process is simply passed over
		switch filepath.Base(program) {
		case "hydra_pmi_proxy", "mpiexec.gforker", "prted", "prterun", "prte":
			return []string{filepath.Join(program, "..", "..", "lib")}
		}
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, parent, _ := strings.Cut(string(status), "\nPPid:\t")
		pid, _, _ = strings.Cut(parent, "\n")
	}
	return nil
}

func (t *Transport) check(code int32) error {
	if code == 0 {
		return nil
	}
	text, length := make([]byte, maxErrorString), int32(0)
	t.errorString(code, &text[0], &length)
	return fmt.Errorf("MPI: %s", text[:length])
}

// Rank implements ranks.Transport.
func (t *Transport) Rank() int { return int(t.rank) }

// Size implements ranks.Transport.
func (t *Transport) Size() int { return int(t.size) }

// Send implements ranks.Transport.
func (t *Transport) Send(data []byte, to, tag int) (ranks.Request, error) {
	return t.post(t.isend, data, to, tag)
}

// Receive implements ranks.Transport.
func (t *Transport) Receive(into []byte, from, tag int) (ranks.Request, error) {
	return t.post(t.irecv, into, from, tag)
}

// post hands MPI an address that it keeps after the call. That is safe because the caller keeps
// the slice alive, and Go does not move what is on its heap.
func (t *Transport) post(call postFunc, data []byte, peer, tag int) (ranks.Request, error) {
	var first *byte
	if len(data) > 0 {
		first = &data[0]
	}
	code := call(first, int64(len(data)), typeByte, int32(peer), int32(tag), commWorld, &t.request)
	return t.request, t.check(code)
}

// Test implements ranks.Transport. The count that it gives for a send means nothing.
func (t *Transport) Test(r ranks.Request) (done bool, received int, err error) {
	t.request, t.status = r, status{}
	if err := t.check(t.test(&t.request, &t.done, &t.status)); err != nil || t.done == 0 {
		return false, 0, err
	}
	code := t.getCount(&t.status, typeByte, &t.count)
	return true, int(t.count), t.check(code)
}

// Abandon implements ranks.Transport. MPI cannot withdraw a send, but it makes no progress unless it is
// called, and it is never called again.
func (*Transport) Abandon() {}

// Close implements ranks.Transport. It unloads the library, because MPICH tells the launcher that a rank has finished
// only in an exit handler of C, which Go would not run. The launcher would then kill all ranks when the first one exits.
func (t *Transport) Close() error {
	if code := t.finalize(); code != 0 {
		return fmt.Errorf("MPI failed to finish, with code %d", code)
	}
	return t.library.Close()
}
