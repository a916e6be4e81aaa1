//go:build linux

package main

import (
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"
)

type status string

const (
	passed  status = "ok"
	failed  status = "FAILED"
	missed  status = "missed" // it works, and is slower than the goal
	unsure  status = "unsure" // lockstep said that it could not tell
	skipped status = "skipped"
)

type row struct {
	status     status
	name, says string
}

type report struct {
	ranOn  string
	facts  [][2]string
	rows   []row
	tables []string
	start  time.Time
	left   int // checks that have not ended
}

func (r *report) fact(name, format string, args ...any) {
	r.facts = append(r.facts, [2]string{name, fmt.Sprintf(format, args...)})
}

// add also shows the row at once, on one line.
func (r *report) add(st status, name, format string, args ...any) {
	says := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	r.rows = append(r.rows, row{st, name, says})
	fmt.Fprintf(os.Stderr, "%4.0f s  %-7s  %s\n", time.Since(r.start).Seconds(), st, name)
}

func (r *report) count(st status) (n int) {
	for _, row := range r.rows {
		if row.status == st {
			n++
		}
	}
	return n
}

func (r *report) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "lockstep's GPU check, on %s\n\n", r.ranOn)
	columns := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, f := range r.facts {
		_, _ = fmt.Fprintf(columns, "%s\t%s\n", f[0], f[1])
	}
	_, _ = fmt.Fprintln(columns)
	for _, row := range r.rows {
		_, _ = fmt.Fprintf(columns, "%s\t%s\t%s\n", row.status, row.name, row.says)
	}
	for _, table := range r.tables {
		_, _ = fmt.Fprintf(columns, "\n%s", table)
	}
	_ = columns.Flush() // into memory
	var counts []string
	for _, st := range []status{passed, failed, missed, unsure, skipped} {
		if n := r.count(st); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", st))
		}
	}
	if r.left > 0 {
		counts = append(counts, fmt.Sprint(r.left, " checks still to run"))
	}
	fmt.Fprintf(&b, "\n%s in %.0f s, on %s\n", strings.Join(counts, ", "), time.Since(r.start).Seconds(), r.ranOn)
	return b.String()
}
