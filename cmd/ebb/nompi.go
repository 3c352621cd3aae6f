//go:build !mpi

package main

import (
	"errors"
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/internal/sys/ranks"
)

func joinRanks(time.Duration) (*ebb.Group, error) {
	if _, several := ranks.Launched(); several {
		return nil, errors.New("this is one of several processes that mpirun or srun has started, and each would train its own copy: " +
			"this build has no MPI, so that it can be static: build it with -tags mpi")
	}
	return nil, nil
}
