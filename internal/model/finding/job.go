package finding

// These are found when a job's processes and devices are set up.

// RanksDiffer is a graph whose ranks are not those of the job's processes.
type RanksDiffer struct {
	Ranks     []int
	Processes int
	// Resizable is set if the graph is about to run, and may do so on other ranks.
	Resizable bool
}

func (RanksDiffer) Class() Class { return Class{"ranks-differ", Obstacle} }

// NoStoreGiven is a process of a job of several that has no way to find the others.
type NoStoreGiven struct{ Rank, Ranks int }

func (NoStoreGiven) Class() Class { return Class{"no-store-given", Obstacle} }

// NoStoreByMPI is a process that was given no store, and failed to find one through MPI.
type NoStoreByMPI struct{}

func (NoStoreByMPI) Class() Class { return Class{"no-store-by-mpi", Obstacle} }

// LauncherStoreUsed is a rewrite that looked for its peers without being asked to.
type LauncherStoreUsed struct{}

func (LauncherStoreUsed) Class() Class { return Class{"launcher-store-used", Note} }

// BandwidthOfMachine is a bandwidth that was taken from this machine's slowest link.
type BandwidthOfMachine struct {
	Link string
	GBs  int `evidence:"gb_per_s"`
}

func (BandwidthOfMachine) Class() Class { return Class{"bandwidth-of-machine", Note} }

// StoreUnauthenticated is a store that is served beyond loopback, with no secret.
type StoreUnauthenticated struct{}

func (StoreUnauthenticated) Class() Class { return Class{"store-unauthenticated", Warning} }
