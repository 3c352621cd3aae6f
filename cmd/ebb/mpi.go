//go:build mpi

package main

import (
	"time"

	"github.com/ebb/ebb"
	"github.com/ebb/ebb/mpi"
)

func joinRanks(timeout time.Duration) (*ebb.Group, error) {
	return mpi.Join(mpi.Config{Timeout: timeout})
}
