// Package launch finds a process's place in a job from what its launcher left in
// the environment, and connects it to the job's store.
//
// The store that rank 0 announces through MPI listens on loopback if all ranks are on one machine, and otherwise on
// the address that shares a subnet with the most ranks. A rank may start MPI only once, so a rewrite with no {rank}
// in its path, which may be a training script's child, never does.
package launch

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
)

// A Place says which rank a process is, and where the others are to be found.
type Place struct {
	Launcher              string // "torchrun", "mpirun" or "srun"; empty if set by hand
	Rank, Size, LocalRank int
	// Run tells this attempt from other jobs, and from earlier attempts at this one.
	Run string
	// Master is MASTER_ADDR:MASTER_PORT, if both are set. Served means that the
	// launcher has a store there already.
	Master string
	Served bool

	secret string // from the environment
	hasMPI bool   // the launcher has set up what MPI needs to start
	// runSuffix is added to Run in a store that other jobs may use too.
	runSuffix string
}

// WithoutMPI returns the place for a process that must leave MPI alone. A rank may
// start MPI only once, and the program that ran this process may need to.
func (p Place) WithoutMPI() Place {
	p.hasMPI = false
	return p
}

// IsLaunched reports whether a launcher, or the environment, has placed the process.
func (p Place) IsLaunched() bool { return p.Size > 1 || p.Launcher != "" }

// As returns the place of a process that was told its rank, whatever its launcher says.
func (p Place) As(rank, size int, getenv func(string) string) Place {
	if local, err := strconv.Atoi(getenv("LOCAL_RANK")); err == nil {
		p.LocalRank = local
	} else if !p.IsLaunched() {
		p.LocalRank = rank // as if on one machine
	}
	p.Rank, p.Size = rank, size
	return p
}

// The variables of each launcher. One that may be started by another comes first.
var launchers = []struct{ name, marker, rank, size, local string }{
	{"torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
	{"mpirun", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
	// A batch script has SLURM_PROCID and SLURM_NTASKS too, but is in no step.
	{"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
	{"mpirun", "PMI_RANK", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
	{"", "WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
}

// Detect reads the environment. With no launcher, the place is rank 0 of 1.
func Detect(getenv func(string) string) (Place, error) {
	p := Place{Size: 1}
	for _, l := range launchers {
		if getenv(l.marker) == "" || getenv(l.rank) == "" {
			continue
		}
		p.Launcher = l.name
		for i, to := range []*int{&p.Rank, &p.Size, &p.LocalRank} {
			name := []string{l.rank, l.size, l.local}[i]
			if getenv(name) == "" && to == &p.LocalRank {
				continue
			}
			n, err := strconv.ParseUint(getenv(name), 10, 24)
			if err != nil {
				return p, fmt.Errorf("%s is %q, which is no rank or number of ranks", name, getenv(name))
			}
			*to = int(n)
		}
		if p.Rank >= p.Size {
			return p, fmt.Errorf("%s is %d, but %s is only %d", l.rank, p.Rank, l.size, p.Size)
		}
		break
	}
	var id, restarts string
	switch p.Launcher {
	case "torchrun":
		id, restarts = getenv("TORCHELASTIC_RUN_ID"), getenv("TORCHELASTIC_RESTART_COUNT")
		p.Served = getenv("TORCHELASTIC_USE_AGENT_STORE") == "True"
	case "mpirun":
		id, p.hasMPI = getenv("PMIX_NAMESPACE"), true
	case "srun":
		id, restarts = getenv("SLURM_JOB_ID")+"."+getenv("SLURM_STEP_ID"), getenv("SLURM_RESTART_COUNT")
		p.hasMPI = getenv("PMIX_RANK") != "" || getenv("PMI_RANK") != ""
	}
	id = cmp.Or(getenv("LOCKSTEP_RUN_ID"), id)
	p.Run, p.secret = cmp.Or(id, "default")+"/"+cmp.Or(restarts, "0"), getenv(secretVariable)
	if host, port := getenv("MASTER_ADDR"), getenv("MASTER_PORT"); host != "" && port != "" {
		p.Master = net.JoinHostPort(host, port)
		// Unless it is told otherwise, torchrun calls every job "none". All the ranks of
		// a job have one port, though they may spell its host in different ways.
		if id == "" || p.Launcher == "torchrun" && id == "none" {
			p.runSuffix = "/" + port
		}
	}
	return p, nil
}
