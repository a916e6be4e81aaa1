package flight

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

var jobs = flag.Int("jobs", 60, "simulated jobs for each kind of fault")

// A harm breaks a rank at one of its calls, or reports that it cannot.
type harm func(j *simJob, rank *simRank, at int) bool

var harms = map[string]harm{
	"the CPU stalls": func(_ *simJob, rank *simRank, at int) bool {
		rank.cpuStops = at
		return true
	},
	"the process dies": func(_ *simJob, rank *simRank, at int) bool {
		rank.cpuStops, rank.crashed = at, true
		return true
	},
	// After a CUDA error no event can be queried, so calls that had finished look as if they had not.
	"the GPU fails": func(_ *simJob, rank *simRank, at int) bool {
		seen := map[*simGroup]bool{}
		for i, c := range slices.Backward(rank.calls[:at]) {
			if seen[c.group] && c.name != "" {
				rank.gpuStops, rank.staleFrom = at, i
				return true
			}
			seen[c.group] = seen[c.group] || slices.Contains([]string{"all_reduce", "_all_gather_base"}, c.name)
		}
		return false
	},
	"a size differs": func(_ *simJob, rank *simRank, at int) bool {
		c := rank.calls[at]
		if c.name == "" || c.name == "all_to_all" || len(c.group.ranks) < 5 && c.group.description != "TENSOR" ||
			len(c.group.ranks) < 3 || slices.ContainsFunc(*c.parts[0].with, func(p *simPart) bool {
			return p.call.size != c.size
		}) {
			return false
		}
		c.size++
		return true
	},
}

func randomCut(r *rand.Rand) cut {
	c := cut{numbering: []string{"2.4", "2.8", "nccl2"}[r.IntN(3)], timing: r.IntN(4) == 0, stacks: r.IntN(3) == 0}
	switch r.IntN(3) {
	case 0:
		c.onlyActive = true
	case 1:
		c.ring = 40 + r.IntN(20)
	}
	return c
}

// breakRanks harms one or two ranks after their first step, and returns those.
func breakRanks(r *rand.Rand, j *simJob, h harm) (guilty []int) {
	for tries, want := 0, 1+r.IntN(2); tries < 50 && len(guilty) < min(want, (len(j.ranks)-1)/2); tries++ {
		number := r.IntN(len(j.ranks))
		step := len(j.ranks[number].calls) / 3
		// Two ranks that are a group by themselves have no peer to differ from.
		pair := func(g *simGroup) bool {
			return slices.Equal(g.ranks, slices.Sorted(slices.Values(append(guilty, number))))
		}
		if len(guilty) > 0 && slices.ContainsFunc(j.groups, pair) {
			continue
		}
		if !slices.Contains(guilty, number) && h(j, j.ranks[number], step+r.IntN(step)) {
			guilty = append(guilty, number)
		}
	}
	return guilty
}

func verify(t *testing.T, files []format.File) (report *schedule.Report, suspects []int) {
	t.Helper()
	doc, err := read(files, format.Options{})
	if err == nil {
		report, err = schedule.Verify(doc.Graph, schedule.Options{})
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range report.Suspects {
		suspects = append(suspects, s.Rank)
	}
	return report, suspects
}

func judge(t *testing.T, j *simJob, c cut) (report *schedule.Report, suspects []int, about string) {
	t.Helper()
	j.run()
	report, suspects = verify(t, j.dumps(c))
	return report, suspects, fmt.Sprintf("tp %d, dp %d, pp %d, experts %v, %s transfers, buffered %v, %+v:\n%v",
		j.tp, j.dp, j.pp, j.experts, j.transfers, j.buffered, c, report)
}

func TestSuspectsAreGuilty(t *testing.T) {
	for name, h := range harms {
		t.Run(name, func(t *testing.T) {
			broken := 0
			for seed := range uint64(*jobs) {
				r := rand.New(rand.NewPCG(seed, 17))
				j := newSimJob(r)
				guilty := breakRanks(r, j, h)
				if guilty == nil {
					continue
				}
				broken++
				c := randomCut(r)
				report, suspects, about := judge(t, j, c)
				innocent := func(rank int) bool { return !slices.Contains(guilty, rank) }
				// With neither finished entries nor counters, nothing need show that peers have gone further.
				hidden := name == "the GPU fails" && c.onlyActive && c.numbering == "2.4"
				if suspects == nil && !hidden || slices.ContainsFunc(suspects, innocent) ||
					report.Verdict == schedule.Deadlock {
					t.Errorf("seed %d broke %v, but the suspects are %v. %s", seed, guilty, suspects, about)
				}
			}
			if broken < *jobs/2 {
				t.Errorf("only %d of %d jobs could be broken", broken, *jobs)
			}
		})
	}
}

// A GPU that hangs in a kernel may leave no sign, unless starts are recorded.
func TestHungGPUBlamesNoOther(t *testing.T) {
	hang := func(_ *simJob, rank *simRank, at int) bool {
		rank.gpuStops = at
		return true
	}
	named := 0
	for seed := range uint64(*jobs) {
		r := rand.New(rand.NewPCG(seed, 18))
		j := newSimJob(r)
		guilty := breakRanks(r, j, hang)
		report, suspects, about := judge(t, j, randomCut(r))
		innocent := func(rank int) bool { return !slices.Contains(guilty, rank) }
		if slices.ContainsFunc(suspects, innocent) || report.Verdict != schedule.Unknown {
			t.Errorf("seed %d broke %v, but the suspects are %v. %s", seed, guilty, suspects, about)
		}
		named += min(len(suspects), 1)
	}
	if named == 0 {
		t.Error("no hung GPU was named")
	}
}

func TestHealthyJobsAreNeverBlamed(t *testing.T) {
	for seed := range uint64(*jobs) {
		r := rand.New(rand.NewPCG(seed, 19))
		j, c := newSimJob(r), randomCut(r)
		report, suspects, about := judge(t, j, c)
		if slices.ContainsFunc(j.ranks, func(r *simRank) bool { return !r.calls[len(r.calls)-1].finished() }) {
			t.Fatalf("seed %d: the simulated job hangs. %s", seed, about)
		}
		want := map[bool]schedule.Verdict{false: schedule.Safe, true: schedule.Unknown}[c.onlyActive]
		if suspects != nil || report.Verdict != want {
			t.Errorf("seed %d: %s", seed, about)
		}
	}
}
