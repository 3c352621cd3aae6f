package ranks

import (
	"bytes"
	"crypto/sha256"
	"os"
	"strconv"
	"strings"
)

// Machine counts the ranks that compete with this one, itself included.
type Machine struct {
	// SharingMemory are those on the same machine. SharingCores are those among them that may run on the
	// same cores, which is fewer if the launcher has bound ranks to cores.
	SharingMemory, SharingCores int
}

// Machine returns how this rank's machine is shared.
func (g *Group) Machine() Machine {
	if g == nil {
		return Machine{1, 1}
	}
	return g.machine
}

func (g *Group) findNeighbours() error {
	// Containers on one machine have different host names, but share the kernel's boot ID. Where these
	// files are missing, all ranks count as neighbours, which is the careful guess.
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	status, _ := os.ReadFile("/proc/self/status")
	_, cores, _ := strings.Cut(string(status), "Cpus_allowed:")
	cores, _, _ = strings.Cut(cores, "\n")
	machineDigest, coresDigest := sha256.Sum256(bootID), sha256.Sum256([]byte(cores))
	own := append(machineDigest[:], coresDigest[:]...)
	payloads, err := g.StartMeeting("joining", own, nil).Wait()
	for _, p := range payloads {
		if bytes.HasPrefix(p, machineDigest[:]) {
			g.machine.SharingMemory++
		}
		if bytes.Equal(p, own) {
			g.machine.SharingCores++
		}
	}
	return err
}

// Launched reports whether a launcher such as mpirun or srun started this process as one of several,
// and how many there are. That number is 0 if the launcher does not say.
func Launched() (size int, several bool) {
	for _, name := range []string{"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"} {
		if size, err := strconv.Atoi(os.Getenv(name)); err == nil {
			return size, size > 1
		}
	}
	return 0, os.Getenv("PMIX_RANK") != "" || os.Getenv("PMI_PORT") != ""
}
