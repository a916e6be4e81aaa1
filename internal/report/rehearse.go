package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

func (w *writer) rehearse(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.ScriptFailed:
		w.scriptFailed(c)
	case finding.MadeUpValuesRead:
		w.say("the script read made-up values at these lines, so its branches on them were not really tried")
		w.linesOfRanks(c.Lines)
	case finding.ModulesAbsent:
		w.modulesAbsent(c)
	case finding.NetworkRefused:
		w.say("the script did without the network at these lines, so the verdict is on a run in which they fail")
		w.linesOfRanks(c.Lines)
	case finding.TensorsHollow:
		w.say("large tensors were hollow from %v on, so the script's numbers mean nothing", c.Place)
	case finding.RehearsalCutShort:
		w.cutShort(c)
	case finding.MemoryCapPassed:
		w.memoryPassed(c)
	case finding.NothingRehearsed:
		w.say("the script ended without making a collective, so there was nothing to check")
		w.advise("Give the script that torchrun would run, with the arguments that make it distributed.")
	case finding.RanksNeverJoined:
		w.say("%v without calling init_process_group, for which the others wait", subject(c.Ranks, "ends", "end"))
	case finding.RankTakenTwice:
		w.say("%v each join the job as rank %d, at %v", c.Ranks, c.Claimed, c.Place)
		w.advise("Give init_process_group the global rank, which is RANK, and not the rank on the machine.")
	case finding.RehearsalFailed:
		w.say("the rehearsal itself failed: %v", c.Reason)
	case finding.GuardUnavailable:
		w.say("the script was not run, since it cannot be kept from your files and the network here: %v", c.Reason)
		w.advise("The guard needs Linux 5.12 with user namespaces, which containers often turn off. " +
			"Where nothing can be lost, as in a container that is thrown away, pass --no-guard.")
	default:
		return false
	}
	return true
}

func (w *writer) linesOfRanks(lines []finding.LineOfRanks) {
	for _, line := range lines {
		w.say("  %v  (%v)", line.Place, line.Ranks)
	}
}

func (w *writer) modulesAbsent(c finding.ModulesAbsent) {
	w.say("the script did without modules that this Python lacks, so the verdict holds if the cluster lacks them too")
	for _, module := range c.Modules {
		w.say("  %v  (%v)", module.Place, module.Name)
	}
}

func (w *writer) scriptFailed(c finding.ScriptFailed) {
	how, where := sprintf("%v", c.Error), phrase("")
	switch {
	case c.Signal != "":
		how = sprintf("it was ended by a signal (%v)", c.Signal)
	case c.Error == "":
		how = sprintf("it exited with code %d", c.Code)
	}
	if c.Place != "" {
		where = sprintf(" at %v", c.Place)
	}
	if c.Lacks == "" {
		w.say("the script failed on %v%v: %v", c.Ranks, where, how)
	} else {
		w.say("the script cannot be rehearsed%v, on %v: %v", where, c.Ranks, how)
	}
	if c.Caught {
		w.say("  The script went on, perhaps as it would not on a cluster, so the rest was not judged.")
	}
	for _, line := range c.Traceback {
		w.say("  %v", verbatim(line))
	}
	if len(c.Output) > 0 {
		w.say("  The last output of %v:", c.Ranks[:min(1, len(c.Ranks))])
	}
	for _, line := range c.Output {
		w.say("  | %v", verbatim(line))
	}
	switch c.Lacks {
	case finding.LacksGPU:
		w.advise("That needs a real GPU. Stub it: where os.environ.get(\"LOCKSTEP_REHEARSAL\") is set, " +
			"use plain PyTorch, or return an empty tensor of the right shape. " +
			"A custom op only needs its register_fake.")
	case finding.LacksNetwork:
		w.advise("A rehearsal reaches no network. Download what the script needs first, or pass --allow-network.")
	case finding.LacksWrites:
		w.advise("A rehearsal cannot change that path behind an overlay. Have the script write to a new directory " +
			"under the working one, or pass --allow-write for a path that may really be changed.")
	case finding.LacksSupport:
	default:
		if c.AfterMadeUp {
			w.advise("It had read made-up values, which may be the cause.")
		}
	}
}

// verbatim keeps a line of a program's output as it is, but for what a terminal would act on.
func verbatim(line string) phrase {
	if line = strings.ReplaceAll(line, "\t", "  "); strings.TrimSpace(line) == "" {
		return ""
	}
	text := strings.TrimLeft(line, " ")
	return phrase(line[:len(line)-len(text)]) + sprintf("%v", strings.TrimSpace(text))
}

func (w *writer) cutShort(c finding.RehearsalCutShort) {
	switch {
	case c.Interrupted:
		w.say("the rehearsal was stopped after %v", c.After.Round(time.Second))
	case c.Idle > 0:
		w.say("the time was up after %v, and some ranks had made no call in the last %v",
			c.After, c.Idle.Round(time.Second))
		w.advise("If they were only slow, give a longer --for. " +
			"They may also be waiting for a file or a key of the store.")
	default:
		w.say("the time was up after %v, so whatever the script does later was not tried", c.After)
		w.advise("Give a longer --for, or have the script take fewer steps, to try its end too.")
	}
	list(w, c.Headways, func(h finding.Headway) phrase {
		calls := count(h.Calls[1], "call")
		if h.Calls[0] < h.Calls[1] {
			calls = sprintf("%d to %v", h.Calls[0], calls)
		}
		state := phrase("")
		if h.Ended {
			state = ", and ended"
		} else if h.Place != "" {
			state = sprintf("; rank %d was at %v", h.Ranks[0], h.Place)
		}
		return sprintf("%v made %v in %v%v", h.Ranks, calls, count(h.Steps, "optimizer step"), state)
	})
}

func (w *writer) memoryPassed(c finding.MemoryCapPassed) {
	if c.Used > c.Cap {
		w.say("the rehearsal was ended, since it took %v of memory and its cap is %v", memory(c.Used), memory(c.Cap))
		w.advise("Try fewer ranks or fewer data loader workers, or raise --memory.")
	} else {
		w.say("the rehearsal was ended at %v of memory, since the machine had almost none left", memory(c.Used))
		w.advise("Try fewer ranks or fewer data loader workers.")
	}
	if c.Written > c.Used/4 {
		w.advise("The files that the script wrote are kept in memory, and took %v.", memory(c.Written))
	}
}

func memory(bytes int64) phrase {
	if bytes < 1<<30 {
		return sprintf("%d MiB", bytes>>20)
	}
	return phrase(fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30)))
}

// A Progress is how far a rehearsal has got.
type Progress struct {
	Elapsed               time.Duration
	Ranks, Started, Ended int
	Calls                 int
	Steps                 int   // of the rank that has taken the fewest
	Memory                int64 // the most so far
}

func (p Progress) String() string {
	state := sprintf("%d of %v started", p.Started, count(p.Ranks, "rank"))
	switch p.Started {
	case 0:
		state = "importing the script's libraries"
	case p.Ranks:
		state = sprintf("%v running, %v, %v", count(p.Ranks-p.Ended, "rank"), count(p.Steps, "optimizer step"),
			count(p.Calls, "call"))
	}
	return string(sprintf("%v: %v, %v of memory", p.Elapsed.Round(time.Second), state, memory(p.Memory)))
}

// Rehearsed closes the output of a rehearsal, as Watched does that of a job.
func Rehearsed(items []Item, notes []string, p Progress, cutShort bool) string {
	tally := sprintf("rehearsed %v on %v, in %v and %v of memory", count(p.Calls, "call"), count(p.Ranks, "rank"),
		p.Elapsed.Round(time.Second), memory(p.Memory))
	switch {
	case len(items) > 0:
		return paragraph(append(recalled(items), Alert(nil, notes), "In all, it "+string(tally)+".")...)
	case cutShort:
		return paragraph("safe as far as it got: "+string(tally), Alert(nil, notes))
	}
	return paragraph("safe: "+string(tally), Alert(nil, notes))
}

// RehearsedFor is the extent of a verdict on a script that was stopped.
func RehearsedFor(d time.Duration) string {
	return fmt.Sprintf("the first %v of this script", d.Round(time.Second))
}
