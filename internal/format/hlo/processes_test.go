package hlo

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

// agree checks that nothing is wrong with several processes' modules, but that
// they do not show how they are called.
func agree(t *testing.T, files []format.File) *schedule.Report {
	t.Helper()
	report := check(t, files, schedule.Unknown, "not what was called", "`serialize watch`")
	if len(report.Findings) != 1 || strings.Contains(report.String(), "never run") {
		t.Errorf("the modules agree, but: %v", report)
	}
	return report
}

func TestProcesses(t *testing.T) {
	const text = `ENTRY e { p = f32[4] parameter(0) q = f32[6] parameter(1)
		a = f32[4] all-reduce(p), $all, metadata={op_name="loss" source_file="train.py" source_line=7}
		b = f32[6] all-reduce(q), $rows }`
	base, renamed := "$scheduled"+text,
		"$scheduled"+fill(text, "a = ", "z = ", "$rows",
			"replica_groups=[2,2]<=[4], channel_id=9, use_global_device_ids=true, to_apply=sum")
	if report := agree(t, filesOf(base, base, renamed)); report.Collectives != 6 {
		t.Errorf("counted %d collectives", report.Collectives)
	}
	settle(t, filesOf(base, renamed, base))
	settle(t, filesOf("$plain"+text, "$plain"+text))
	check(t, filesOf(base, fill(base, "f32[4]", "f32[5]"), base), schedule.Mismatch, "ranks 0, 2", "rank 1",
		"float32[5]", "train.py:7 in loss")
	check(t, filesOf(base, fill(base, "$rows", "$columns")), schedule.Mismatch, "after 1 collective", "{{0,2},{1,3}}")
	check(t, filesOf(base, fill(base, "all-reduce(q), $rows", "negate(q)")), schedule.Mismatch, "nothing more")

	// Each would be ordered by its own names, and the orders would cross.
	_, err := rewrite(filesOf("$plain"+text, "$plain"+fill(text, "a = ", "z = ")))
	if err == nil || !strings.Contains(err.Error(), "found no order") {
		t.Errorf("got %v", err)
	}
}

func TestProcessesWithEqualEvents(t *testing.T) {
	module := func(lines ...string) string {
		return "$scheduled e { p = f32[4] parameter(0) q = f32[4] parameter(1)\n" + strings.Join(lines, "\n") + " }"
	}
	const a, b, from = "a = f32[4] all-reduce(p), $all", "b = f32[4] all-reduce(q), $all",
		`, metadata={source_file="train.py" source_line=`
	check(t, filesOf(module(a, b), module(b, a)), schedule.Mismatch, "corrupts data")
	check(t, filesOf(module(a+from+"1}", b+from+"2}"), module(a+from+"2}", b+from+"1}")), schedule.Mismatch,
		"train.py:1", "train.py:2")
	agree(t, filesOf(module(a+from+"1}", b+from+"2}"), module(a+from+"2}", b+from+"3}")))
	check(t, filesOf(module(a, b), module(fill(a, "(p)", "(q)"), fill(b, "(q)", "(p)"))), schedule.Unknown,
		"corrupts data")

	nine := "$scheduled" + fill(loop, "STEP", "r")
	agree(t, filesOf(nine, nine))
	check(t, filesOf(nine, fill(nine, "constant(9)", "constant(8)")), schedule.Unknown, `tests with "9"`,
		`tests with "8"`)
}

func TestProcessesWithOtherConstants(t *testing.T) {
	choice := func(source, value string) string {
		return "$scheduled" + fill(branches, "INNER", "$all", "SOURCE",
			"no = s32[] constant(0) yes = s32[] constant(1) k = s32[] constant("+value+") "+source)
	}
	const steers, summed, idle = "i = s32[] add(k, no)", "i = s32[] all-reduce(k), $all", "i = s32[] add(yes, no)"
	agree(t, filesOf(choice(steers, "1"), choice(steers, "1")))
	check(t, filesOf(choice(steers, "0"), choice(steers, "1")), schedule.Unknown, "predicate of a conditional",
		"rank 1: c (rank1.hlo")
	agree(t, filesOf(choice(steers, "0"), choice("copy = s32[] copy(no) i = s32[] add(copy, no)", "7")))
	report := check(t, filesOf(choice(summed, "0"), choice(summed, "1")), schedule.Unknown, "what feeds")
	if strings.Contains(report.String(), "predicate") {
		t.Errorf("a sum is the same for all its members: %v", report)
	}
	agree(t, filesOf(choice(idle, "0"), choice(idle, "1")))

	from := func(start string) string {
		return "$scheduled" + fill(loop, "STEP", "r", "constant(0)", "constant("+start+")")
	}
	check(t, filesOf(from("0"), from("1")), schedule.Unknown, "predicate of a while")
	by := func(step string) string { return "$scheduled" + fill(loop, "STEP", "constant("+step+")") }
	check(t, filesOf(by("1"), by("9")), schedule.Unknown, "predicate of a while")
}

// dump makes the files of a directory from names and texts in turn.
func dump(pairs ...string) (files []format.File) {
	for pair := range slices.Chunk(pairs, 2) {
		files = append(files, format.File{Name: filepath.FromSlash(pair[0]), Rank: len(files), Listed: true,
			Data: []byte(expand(pair[1]))})
	}
	return files
}

func TestDumpCutShort(t *testing.T) {
	const name = "/module_0001.m.cpu_after_optimizations.txt"
	whole := fixture(t, "while_cond.after.hlo")
	for end := 100; end < len(whole)-4; end += 61 {
		check(t, dump("p0"+name, whole, "p1"+name, whole[:end]), schedule.Unknown, "left out: p1")
	}
	check(t, dump("p0"+name, whole, "p1"+name, whole[:900], "p2"+name, "$scheduled"+fill(two, "f32", "s32"),
		"p3"+name, "$scheduled"+two), schedule.Mismatch)
}

func TestDumpDirectories(t *testing.T) {
	first := dump(
		"host4/module_0001.init.cpu_after_optimizations.txt",
		"HloModule init, is_scheduled=true e { c = f32[] constant(1) }",
		"host4/module_0002.m.before_optimizations.txt", "$plain"+two,
		"host4/module_0002.m.0003.simplify.after_cse.before_dce.txt", "$plain"+two,
		"host4/module_0002.m.cpu_after_optimizations.txt", "$scheduled"+two)
	check(t, first, schedule.Safe, "module_0002.m.cpu_after_optimizations.txt", "2 communicating")
	check(t, first[:2], open)
	check(t, first[:1], schedule.Unknown)
	const peer = "host7/module_0009.m.cpu_after_optimizations.txt"
	agree(t, slices.Concat(first, dump(peer, "$scheduled"+two)))
	check(t, slices.Concat(first, dump(peer, "$scheduled"+fill(two, "$all", "$rows"))), schedule.Mismatch, "rank 4",
		"rank 7")
	check(t, slices.Concat(first, dump(peer, "HloModule other e { c = f32[] constant(1) }")), schedule.Unknown,
		"rank 7")
	check(t, slices.Concat(first, dump(peer, "$scheduled e { c = f32[] constant(1) }")), schedule.Mismatch,
		"rank 7: nothing more")

	f, g := "$scheduled"+two, fill(expand("$scheduled"+two), "HloModule m", "HloModule g")
	const end = ".cpu_after_optimizations.txt"
	lead := dump("p0/module_0001.m"+end, f, "p0/module_0002.g"+end, g)
	agree(t, slices.Concat(lead, dump("p1/module_0004.m"+end, f, "p1/module_0009.g"+end, g)))
	check(t, slices.Concat(lead, dump("p1/module_0001.g"+end, g, "p1/module_0002.m"+end, f)), schedule.Unknown,
		"different orders")
}

func TestWhatFeedsACollective(t *testing.T) {
	module := func(lines string) string {
		return "$scheduled e { p = f32[4] parameter(0) q = f32[4] parameter(1)\n" + lines + ", $all }"
	}
	swapped := func(lines string) []format.File { return filesOf(module(lines), module(fill(lines, "p, q", "q, p"))) }
	const packed = "c = f32[8] concatenate(p, q), dimensions={0} "
	check(t, swapped(packed+"r = f32[8] all-reduce(c)"), schedule.Mismatch,
		"pack the same operands", "rank 1: r (rank1.hlo:4")
	check(t, swapped(packed+"h = f32[8] multiply(c, constant(2)) r = f32[8] all-reduce(copy(h))"), schedule.Mismatch)
	check(t, swapped("r = (f32[4], f32[4]) all-reduce(p, q)"), schedule.Mismatch)
	check(t, swapped(packed+"s = f32[] reduce(c, constant(0)), to_apply=sum r = f32[] all-reduce(s)"),
		schedule.Unknown, "what feeds")
	check(t, swapped("s = f32[4] subtract(p, q) r = f32[4] all-reduce(s)"), schedule.Unknown, "what feeds")
	check(t, filesOf(module("r = f32[4] all-reduce(p)"), module("r = f32[4] all-reduce(q)")),
		schedule.Unknown, "what feeds")
	agree(t, swapped("s = f32[4] add(p, q) r = f32[4] all-reduce(s)"))
	agree(t, swapped(packed+"r = f32[4] all-reduce(p)"))

	// Arguments are known by their paths, in whichever order they are passed.
	named := func(lines, first, second string) string {
		const path = `), metadata={op_name="`
		return fill(module(lines), "parameter(0)", "parameter(0"+path+first+`"}`,
			"parameter(1)", "parameter(1"+path+second+`"}`)
	}
	const sum = packed + "r = f32[8] all-reduce(c)"
	agree(t, filesOf(named(sum, "loss", "norm"), named(fill(sum, "p, q", "q, p"), "norm", "loss")))
	check(t, filesOf(named(sum, "loss", "norm"), named(sum, "norm", "loss")), schedule.Mismatch)
}

func TestTheProcessThatDiffersFromMostIsTheSuspect(t *testing.T) {
	const a, b = "a = f32[8] all-reduce(c), $all\n", "b = f32[8] all-reduce(d), $all\n"
	right := expand("$scheduled e { p = f32[4] parameter(0) q = f32[4] parameter(1) d = f32[8] parameter(2)\n" +
		"c = f32[8] concatenate(p, q), dimensions={0}\n" + a + b + "}")
	for code, wrong := range map[string]string{
		"programs-differ":      fill(right, "d = f32", "d = s32"),
		"calls-swapped":        fill(right, expand(a+b), expand(b+a)),
		"packed-differently":   fill(right, "p, q", "q, p"),
		"device-counts-differ": fill(right, "num_partitions=4", "num_partitions=8"),
	} {
		for rank := range 3 {
			texts := []string{right, right, right}
			texts[rank] = wrong
			report := check(t, filesOf(texts...), schedule.Mismatch)
			if len(report.Findings) != 1 || report.Findings[0].Code != code ||
				len(report.Suspects) != 1 || report.Suspects[0].Rank != rank {
				t.Errorf("want %s on rank %d, got the suspects %v in %v", code, rank, report.Suspects, report)
			}
		}
	}
}

func TestManyDifferencesAreFolded(t *testing.T) {
	var texts []string
	for _, size := range "4456789" {
		texts = append(texts, "$scheduled"+fill(two, "[4]", "["+string(size)+"]"))
	}
	report := check(t, filesOf(texts...), schedule.Mismatch, "ranks 0-1:", "rank 4:", "ranks 5-6 differ in yet other")
	if len(report.Suspects) != 5 {
		t.Errorf("got the suspects %v", report.Suspects)
	}
}
