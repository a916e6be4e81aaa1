package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

const passOptimized = "run with XLA_FLAGS=--xla_dump_to=DIR and pass DIR, or its *after_optimizations.txt."

var assumedOfModules = map[finding.Assumed]phrase{
	finding.ModulesInOneOrder: "all processes make the same calls of what they compiled, in one order and one at a " +
		"time. Dumps cannot show that, and `serialize watch` checks it",
	finding.OtherProcessesAgree: "any process whose module was not given runs the same collectives",
	finding.UnshardedInputsAgree: "inputs that the module does not shard lead every device " +
		"to the same choices in loops and conditionals",
}

func (w *writer) hlo(c finding.Cause) bool {
	return w.hloInput(c) || w.hloDoubts(c) || w.hloProcesses(c)
}

// hloInput words what was read, and what was taken for granted of it.
func (w *writer) hloInput(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.Assumed:
		if assumedOfModules[c] == "" {
			return false
		}
		w.say("%v", assumedOfModules[c])
	case finding.Modules:
		if c.Count == 1 {
			w.say("this module")
		} else {
			w.say("each of these %d modules", c.Count)
		}
	case finding.LastStagesChosen:
		w.say("of %d HLO files, only the last stage of each module that communicates matters: %v",
			c.Files, names(c.Chosen, 8))
	case finding.PartitionerAddsNone:
		w.say("the partitioner, which has yet to run, adds no collective")
		w.advise("To see those too, " + passOptimized)
	case finding.DevicesGuessed:
		w.say("the module, which does not say on how many devices it runs, runs on %d", c.Devices)
	case finding.CustomCallsAreCompute:
		w.say("no custom call communicates")
		w.advise("If one does, pass %v.", w.opOption("TARGET", "KIND"))
	case finding.EdgesBeforeOptimization:
		w.say("the module is not scheduled: control edges added before optimization keep XLA from merging " +
			"all-reduces, can break its expansion of all-to-all and conditionals, and are lost in conversion " +
			"to StableHLO")
		w.advise("Prefer the module after optimization.")
	case finding.ConstantsElided:
		w.say("%v has constants elided as {...}, so it cannot be run", c.File)
		w.advise("Dump it with --xla_dump_large_constants.")
	case finding.TargetsNeedOneModule:
		w.say("targets need a single HLO module")
		w.advise("Pass one module, or leave out %v.", w.targetOption())
	default:
		return false
	}
	return true
}

// hloDoubts words what one module leaves open.
func (w *writer) hloDoubts(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.NotPartitioned:
		w.say("%v is sharded but not yet partitioned, so XLA has yet to add its collectives", c.File)
		w.advise("To see them, " + passOptimized)
	case finding.UnknownOpcode:
		w.say("its opcode %v is not known, and is named like a collective", c.Opcode)
	case finding.StartNotAwaited:
		w.say("nothing in computation %v waits for %v, so it is not known what runs beside it",
			c.Computation, mention(c.Op))
	case finding.CallCountUnknown:
		w.say("%v calls a computation that communicates, and how often is not known", mention(c.Op))
	case finding.PairsUnknown:
		w.say("%v has no _xla_send_recv_source_target_pairs, so its peers are not known", mention(c.Op))
	case finding.TransferSpansComputations:
		w.say("the other side of %v is in another computation, and transfers are paired only within one", mention(c.Op))
	case finding.PredicatesUntraced:
		w.say("%v is too intricate to tell whether its predicates derive from partition-id or replica-id", c.File)
	default:
		return false
	}
	return true
}

// hloProcesses words how the modules of several processes differ, or may.
func (w *writer) hloProcesses(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.OnlyCompiled:
		w.say("the modules of %d processes show what was compiled, and not what was called", c.Processes)
		w.say("  Even with equal modules, a job hangs or mixes data if its processes call them in different orders,")
		w.say("  a different number of times, or on different arrays.")
		w.advise("To check the calls, run the job under `serialize watch`. " +
			"To check a module by itself, pass one process's files.")
	case finding.ModuleMissing:
		w.say("module %v (%v) has no counterpart that communicates on %v, "+
			"which never compiled it, or took it from a cache", c.Module, c.File, c.Ranks)
	case finding.CompiledInOtherOrder:
		w.say("rank %d compiled %v before %v, but rank %d after it, so they may run them in different orders",
			c.Rank, c.First, c.Then, c.OtherRank)
	case finding.UnscheduledModulesDiffer:
		w.say("%v and %v differ, and are not both scheduled, so XLA may order them differently", c.Files[0], c.Files[1])
		w.advise("To see their orders, " + passOptimized)
	case finding.PredicatesDiffer:
		w.say("the processes compute the predicate of a %v that communicates in different ways, "+
			"as from process_index, and hang if they choose differently", c.Type)
		for i, op := range c.Ops {
			if c.Constants == nil {
				w.say("  %v", onRank(op))
			} else {
				w.say("  %v tests with %q", onRank(op), names(c.Constants[i], 5))
			}
		}
	case finding.PredicatesUncompared:
		w.say("%v and %v differ, and are too intricate to tell whether their predicates do", c.Files[0], c.Files[1])
	case finding.FeedsDiffer:
		w.say("the processes' modules differ in what feeds a collective: in its inputs, its constants or its " +
			"arithmetic. Unless that is meant, or is a compiler's choice, it corrupts data")
		list(w, c.Ops[:], onRank)
	case finding.PackedDifferently:
		w.say("the processes pack the same operands of a collective in different orders, as from a dict or a set; " +
			"the sizes are equal, so that corrupts data and does not hang")
		list(w, c.Sides, func(p finding.Packing) phrase { return sprintf("%v: %v", p.Ranks, mention(p.Op)) })
	case finding.DeviceCountsDiffer:
		w.say("the processes compiled one module for different numbers of devices")
		list(w, c.Sides, func(d finding.DeviceCount) phrase {
			return sprintf("%v compiled for %v (%v)", d.Ranks, count(d.Devices, "device"), d.File)
		})
	case finding.NoCommonOrder:
		w.differences("found no order that suits every process: once ordered, ", c.Differences)
	default:
		return false
	}
	return true
}

func onRank(n finding.Node) phrase { return sprintf("rank %d: %v", n.Rank, mention(n)) }
