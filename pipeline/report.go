package pipeline

import (
	"fmt"
	"math/bits"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A Report says how a run went. Sent is always Finished plus Abandoned.
type Report struct {
	Sent      int           `json:"sent"`
	Finished  int           `json:"finished"`
	Abandoned int           `json:"abandoned"`
	Elapsed   time.Duration `json:"elapsed_ns"`
	// Throughput is in finished requests a second.
	Throughput float64 `json:"throughput"`
	// Latency runs from when a request was due until the last stage finished it.
	Latency Latency       `json:"latency"`
	Stages  []StageReport `json:"stages"`
	// Notes say what is not proved of a graph, and where its run departs from it.
	Notes []string `json:"notes,omitempty"`
}

// A StageReport sums up all the replicas of a stage.
type StageReport struct {
	Name string `json:"name"`
	// Backend is the one that a graph ran on.
	Backend  string `json:"backend,omitempty"`
	Finished int    `json:"finished"`
	// Throughput is in requests a second, up to the last that the stage finished.
	Throughput float64 `json:"throughput"`
	// Latency runs from the end of the previous stage to the end of this one.
	// Service is the part of it that is not spent waiting.
	Latency Latency `json:"latency"`
	Service Latency `json:"service"`
	// Findings give the notes on a graph, and why its backend was chosen, as data.
	Findings []schedule.Finding `json:"findings,omitempty"`
}

// A Latency sums up some durations. Its percentiles are within 1%.
type Latency struct {
	Mean time.Duration `json:"mean_ns"`
	P50  time.Duration `json:"p50_ns"`
	P95  time.Duration `json:"p95_ns"`
	P99  time.Duration `json:"p99_ns"`
}

func (r *runner) report(elapsed time.Duration) *Report {
	report := &Report{Sent: r.sent, Abandoned: r.refused, Elapsed: elapsed}
	var total histogram
	rest := r.replicas
	for _, s := range r.Stages {
		var latency, service histogram
		var last time.Duration
		for ; len(rest) > 0 && rest[0].stage == len(report.Stages); rest = rest[1:] {
			p := rest[0]
			latency.merge(&p.latency)
			service.merge(&p.service)
			total.merge(&p.total)
			last = max(last, p.last)
			report.Abandoned += p.abandoned
		}
		report.Stages = append(report.Stages, StageReport{
			Name: s.Name, Finished: service.n, Throughput: rate(service.n, last),
			Latency: latency.summary(), Service: service.summary(),
		})
	}
	report.Finished, report.Throughput, report.Latency = total.n, rate(total.n, elapsed), total.summary()
	for _, g := range r.graphs {
		report.Stages[g.index].Backend, report.Stages[g.index].Findings = g.backend, g.findings
		for _, note := range g.notes {
			report.Notes = append(report.Notes, r.label(g.index)+": "+note)
		}
	}
	return report
}

func rate(n int, d time.Duration) float64 { return float64(n) / max(d, 1).Seconds() }

// String lays the report out as a table.
func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d sent, %d finished, %d abandoned in %v\n\n", r.Sent, r.Finished, r.Abandoned, brief(r.Elapsed))
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, "stage\tfinished\tper second\tmean\tp50\tp95\tp99\tmean service")
	row := func(name string, finished int, throughput float64, l Latency, service any) {
		fmt.Fprintf(w, "\n%s\t%d\t%.1f\t%v\t%v\t%v\t%v\t%v",
			name, finished, throughput, brief(l.Mean), brief(l.P50), brief(l.P95), brief(l.P99), service)
	}
	for i, s := range r.Stages {
		name := fmt.Sprint(i)
		if s.Name != "" {
			name += " " + text.Name(s.Name)
		}
		if s.Backend != "" {
			name += " (" + s.Backend + ")"
		}
		row(name, s.Finished, s.Throughput, s.Latency, brief(s.Service.Mean))
	}
	row("end to end", r.Finished, r.Throughput, r.Latency, "-")
	w.Flush()
	for _, note := range r.Notes {
		b.WriteString("\n  - " + note)
	}
	return b.String()
}

// brief rounds to three digits.
func brief(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// fineBits splits each power of two into 64 buckets, so that the middle of one is
// within 1/128 of all that it holds.
const fineBits = 6

// A histogram takes the same memory however long a run is.
type histogram struct {
	n       int
	sum     float64
	buckets [(64 - fineBits) << fineBits]int
}

func (h *histogram) add(d time.Duration) {
	v := uint64(max(d, 0))
	shift := max(bits.Len64(v)-fineBits-1, 0)
	h.buckets[shift<<fineBits+int(v>>shift)]++
	h.n++
	h.sum += float64(v)
}

func (h *histogram) merge(other *histogram) {
	h.n += other.n
	h.sum += other.sum
	for i, n := range &other.buckets {
		h.buckets[i] += n
	}
}

// percentile returns the least duration that p percent of them do not exceed.
func (h *histogram) percentile(p int64) time.Duration {
	i := 0
	for seen := int64(h.buckets[0]); 100*seen < p*int64(h.n); seen += int64(h.buckets[i]) {
		i++
	}
	shift := max(i>>fineBits-1, 0)
	return time.Duration(i-shift<<fineBits)<<shift + time.Duration(1)<<shift>>1
}

func (h *histogram) summary() Latency {
	return Latency{time.Duration(h.sum / float64(max(h.n, 1))), h.percentile(50), h.percentile(95), h.percentile(99)}
}
