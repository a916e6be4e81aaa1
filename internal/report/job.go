package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) job(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.RanksDiffer:
		have := phrase("no rank")
		if len(c.Ranks) > 0 {
			have = sprintf("%v", c.Ranks)
		}
		w.say("the graph is for %v, but the job has %v, one in each process", have, count(c.Processes, "rank"))
		if c.Resizable {
			option := w.pick(sprintf("--ranks %d", c.Processes), sprintf("run.Options.Ranks = %d", c.Processes))
			w.advise("%v would run it on all of them.", option)
		}
	case finding.NoStoreGiven:
		w.say("this is rank %d of %d, and nothing says where the others are", c.Rank, c.Ranks)
		w.adviseStore()
	case finding.NoStoreByMPI:
		w.say("finding the other ranks through MPI")
		w.adviseStore()
	case finding.LauncherStoreUsed:
		w.say("the ranks agree through the launcher's store, so each must make this call")
		w.advise("To order this rank's file alone, %v.", w.pick("pass --store none", "call schedule.Serialize"))
	case finding.BandwidthOfMachine:
		w.say("this machine's slowest link is %v", c.Link)
		w.advise("For the same plan on another machine, %v",
			w.pick(sprintf("pass --bandwidth %d", c.GBs), sprintf("set schedule.Hardware.Bandwidth to %de9", c.GBs)))
	case finding.StoreUnauthenticated:
		w.say("the store has no authentication: whoever can reach this port can read and change every key")
	default:
		return false
	}
	return true
}

func (w *writer) adviseStore() {
	w.advise("Give %v, or set MASTER_ADDR and MASTER_PORT.", w.pick("--store URL", "the URL of a store"))
}
