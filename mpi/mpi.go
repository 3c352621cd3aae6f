// Package mpi trains one model on several processes, which mpirun or srun starts on one machine or many.
// It needs no cgo, but a program that imports it is linked dynamically.
//
//	group, err := mpi.Join(mpi.Config{})
//	defer group.Close()
//	rt, err := ebb.New(ebb.WithGroup(group))
//	loader, err := data.NewLoader(s, set, data.Config{Batch: 256, Part: group.Rank(), Parts: group.Size()})
//
// The rest of a training loop stays as it is.
//
// It needs Linux, and an MPI with the standard ABI, such as MPICH 5. It looks for libmpi_abi in the folders
// that EBB_MPI_PATH lists. Without that, it looks beside the launcher, and then on the system's library path.
package mpi

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/libmpi"
	"github.com/ebb/ebb/internal/sys/ranks"
)

// Config describes a group. The zero value suits most jobs.
type Config struct {
	// Timeout is how long a rank may be silent before the job fails with [ebb.ErrGroupBroken]. The default
	// is 30 s. Ranks answer in the background, so it need not allow for long steps. A rank that answers but
	// never reaches the next step may keep the others waiting for 20 times as long.
	Timeout time.Duration
}

// Join starts MPI and waits for the other ranks. The group must be closed, and a process can join only once.
//
// A process that no launcher started as one of several gets the nil group, which works alone and needs no library.
func Join(config Config) (*ebb.Group, error) {
	if config.Timeout < 0 {
		return nil, fmt.Errorf("the timeout must be positive, not %v", config.Timeout)
	}
	launched, several := ranks.Launched()
	if !several {
		return nil, nil
	}
	var transport *libmpi.Transport
	err := ranks.Within(startTimeouts*cmp.Or(config.Timeout, ranks.DefaultTimeout), func() (err error) {
		transport, err = libmpi.Open()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("joining the other ranks: %w", err)
	}
	if launched > 1 && transport.Size() != launched {
		return nil, errors.Join(fmt.Errorf("%d processes were started, but MPI sees %d: use the mpirun that came with the library, or give srun the --mpi option that it needs",
			launched, transport.Size()), transport.Close())
	}
	group, err := ranks.Join(transport, config.Timeout)
	return (*ebb.Group)(group), err
}

// Starting on many machines can take longer than a rank is silent later on.
const startTimeouts = 4
