package chakra

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/formattest"
	"github.com/lockstep-sched/lockstep/schedule"
)

func number(field protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), v)
}

func nested(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func attrOf(name string, v uint64) []byte { return nested(10, nested(1, []byte(name)), number(9, v)) }

func nodeOf(id uint64, name string, typ uint64, more ...[]byte) []byte {
	return slices.Concat(number(1, id), nested(2, []byte(name)), number(3, typ), slices.Concat(more...))
}

func sum(id uint64, name string, size uint64, more ...[]byte) []byte {
	return nodeOf(id, name, 7, attrOf("comm_type", 0), attrOf("comm_size", size), slices.Concat(more...))
}

func after(id uint64) []byte { return nested(5, protowire.AppendVarint(nil, id)) }

func filesOf(ranks ...[][]byte) (files []format.File) {
	for rank, nodes := range ranks {
		data := protowire.AppendBytes(nil, nested(1, []byte("0.0.4")))
		for _, n := range nodes {
			data = protowire.AppendBytes(data, n)
		}
		files = append(files, format.File{Name: fmt.Sprintf("t.%d.et", rank), Rank: rank, Data: data})
	}
	return files
}

func check(t *testing.T, files []format.File, verdict schedule.Verdict, mention string) *format.Document {
	t.Helper()
	doc, err := read(files, format.Options{})
	if err != nil || !sniff(files[0].Data) {
		t.Fatal("not read: ", err)
	}
	formattest.Verdict(t, doc.Graph, verdict, mention)
	return doc
}

func TestVerdicts(t *testing.T) {
	type nodes = [][]byte
	send := func(id, to uint64, more ...[]byte) []byte {
		return nodeOf(id, "out", 5, attrOf("comm_dst", to), attrOf("comm_size", 8), slices.Concat(more...))
	}
	recv := func(id, from uint64, more ...[]byte) []byte {
		return nodeOf(id, "in", 6, attrOf("comm_src", from), attrOf("comm_size", 8), slices.Concat(more...))
	}
	fixedSize := func(size uint64) []byte {
		return nested(10, nested(1, []byte("comm_size")),
			protowire.AppendFixed64(protowire.AppendTag(nil, 21, protowire.Fixed64Type), size))
	}
	listed := nodeOf(9, "## process_group:init ##", 1,
		nested(8, nested(1, []byte(`['[{"pg_name": "0", "ranks": [], "group_size": 3}]']`))))
	inWorld := nested(10, nested(1, []byte("pg_name")), nested(29, []byte("0")))
	in := func(group string) [][]byte {
		return nodes{sum(1, "a", 8, nested(10, nested(1, []byte("pg_name")), nested(29, []byte(group))))}
	}
	mesh := nodeOf(9, "## process_group:init ##", 1, nested(8, nested(1,
		[]byte(`['[{"pg_name": "0", "ranks": [], "group_size": 4}, {"pg_name": "tp", "ranks": [0, 1]}]']`))))
	beside := func(node []byte) []nodes { return []nodes{{sum(1, "k", 8), node}} }
	for name, c := range map[string]struct {
		ranks   []nodes
		verdict schedule.Verdict
		mention string
	}{
		"alone": {[]nodes{{sum(1, "k", 8), sum(2, "k", 8)}}, schedule.Racy, "k#2"},
		"wrapper": {[]nodes{{sum(1, "k", 8), nodeOf(2, "c10d::allreduce_", 7)}}, schedule.Safe,
			"1 communicating"},
		"untyped kernel": {[]nodes{{sum(1, "k", 8), nodeOf(2, "ncclKernel", 7, attrOf("is_cpu_op", 0))}},
			schedule.Unknown, "no comm_type"},
		"untyped collective":  {beside(nodeOf(2, "grads", 7)), schedule.Unknown, "node grads"},
		"typed as compute":    {beside(nodeOf(2, "grads", 4, attrOf("comm_type", 0))), schedule.Unknown, "node grads"},
		"kernel as compute":   {beside(nodeOf(2, "ncclDevKernel_AllReduce", 4)), schedule.Unknown, "may communicate"},
		"unknown type":        {beside(nodeOf(2, "new", 12)), schedule.Unknown, "node new"},
		"plain compute":       {beside(nodeOf(2, "aten::mm", 4, attrOf("is_cpu_op", 0))), schedule.Safe, ""},
		"inferred groups":     {[]nodes{in("x"), in("x"), in("y"), in("y")}, schedule.Safe, "the ranks that use it"},
		"unseen member":       {[]nodes{in("x"), in("x"), {nodeOf(1, "x", 4)}}, schedule.Unknown, "rank 2 uses few"},
		"only user":           {[]nodes{in("x"), in("y")}, schedule.Unknown, `only rank 0 uses group "x"`},
		"lone rank of a mesh": {[]nodes{append(in("tp"), mesh)}, schedule.Unknown, `outside group "tp"`},
		"fixed-width size": {[]nodes{{nodeOf(1, "a", 7, attrOf("comm_type", 0), fixedSize(8))},
			{nodeOf(1, "a", 7, attrOf("comm_type", 0), fixedSize(4))}}, schedule.Mismatch, "size"},
		"unlisted world": {[]nodes{{sum(1, "a", 8)}, {sum(1, "a", 8)}}, schedule.Safe,
			"group world has ranks 0-1"},
		"roots": {[]nodes{{nodeOf(1, "a", 7, attrOf("comm_type", 5))},
			{nodeOf(1, "a", 7, attrOf("comm_type", 5))}}, schedule.Safe, "agree on roots"},
		"ctrl_deps":     {[]nodes{{sum(1, "a", 8), sum(2, "b", 8, number(4, 1))}}, schedule.Racy, ""},
		"unpacked deps": {[]nodes{{sum(1, "a", 8, number(5, 2)), sum(2, "b", 8)}}, schedule.Safe, ""},
		"dangling":      {[]nodes{{sum(1, "a", 8, after(7))}}, schedule.Unknown, "id 7"},
		"by position": {[]nodes{{sum(1, "k", 8), sum(2, "k", 4, after(1))},
			{sum(6, "k", 4, after(5)), sum(5, "k", 8)}}, schedule.Safe, ""},
		"size":    {[]nodes{{sum(1, "a", 8)}, {sum(1, "a", 4)}}, schedule.Mismatch, "size"},
		"missing": {[]nodes{{sum(1, "a", 8)}, {nodeOf(1, "idle", 4)}}, schedule.Mismatch, "rank 1"},
		"absent trace": {[]nodes{{listed, sum(1, "a", 8, inWorld)}, {sum(1, "a", 8, inWorld)}},
			schedule.Unknown, "no trace from rank 2"},
		"transfers": {[]nodes{{send(1, 1), recv(2, 1, after(1))}, {recv(1, 0), send(2, 0, after(1))}},
			schedule.Safe, ""},
		"both send first": {[]nodes{{send(1, 1), recv(2, 1, after(1))}, {send(1, 0), recv(2, 0, after(1))}},
			schedule.Deadlock, ""},
		"no peer": {[]nodes{{nodeOf(1, "out", 5)}, {nodeOf(1, "in", 6)}}, schedule.Unknown, "comm_dst"},
	} {
		t.Run(name, func(t *testing.T) { check(t, filesOf(c.ranks...), c.verdict, c.mention) })
	}
}

func TestRewrite(t *testing.T) {
	// The added field takes b past 127 bytes, so its length needs another byte.
	padding := nested(99, make([]byte, 122-len(sum(2, "b", 4))))
	a := sum(300, "a", 8, number(7, 15))
	files := filesOf([][]byte{sum(2, "b", 4, padding), a}, [][]byte{sum(1, "a", 8), sum(2, "b", 4)})
	want := filesOf([][]byte{sum(2, "b", 4, padding, after(300)), a},
		[][]byte{sum(1, "a", 8), sum(2, "b", 4, after(1))})
	doc := check(t, files, schedule.Racy, "")
	if cost := doc.Graph.Node(1).Cost; cost != 15*time.Microsecond {
		t.Errorf("the cost is %v", cost)
	}
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	if err != nil {
		t.Fatal(err)
	}
	edits, err := doc.Edits(plan.Patch)
	if err != nil {
		t.Fatal(err)
	}
	for i, f := range files {
		got := slices.Clone(f.Data)
		for _, e := range slices.Backward(edits[i]) {
			got = slices.Replace(got, e.Start, e.End, e.Text...)
		}
		if !slices.Equal(got, want[i].Data) {
			t.Errorf("rank %d: got %q, want %q", i, got, want[i].Data)
		}
	}
	check(t, want, schedule.Safe, "")
}

func TestBadInput(t *testing.T) {
	cut := filesOf([][]byte{sum(1, "a", 8)})
	cut[0].Data = cut[0].Data[:20]
	for want, files := range map[string][]format.File{
		"t.0.et at byte 8: the file ends too soon": cut,
		"already a node with id 1":                 filesOf([][]byte{sum(1, "a", 8), sum(1, "b", 8)}),
		"field 2 has wire type 0":                  filesOf([][]byte{sum(1, "a", 8), number(2, 1)}),
	} {
		_, err := read(files, format.Options{})
		if !sniff(files[0].Data) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, other := range []string{"\n\nplain text, with blank lines first\n", "\x00\x00\x00\x00", "{}"} {
		if sniff([]byte(other)) {
			t.Errorf("%q was taken for a trace", other)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(filesOf([][]byte{sum(1, "a", 8), nodeOf(2, "out", 5, attrOf("comm_dst", 1), after(1))})[0].Data)
	f.Fuzz(func(t *testing.T, data []byte) {
		sniff(data)
		doc, err := read([]format.File{{Name: "a", Data: data}, {Name: "b", Rank: 1, Data: data}}, format.Options{})
		if err == nil {
			if _, err := schedule.Verify(doc.Graph, schedule.Options{}); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestATraceSaysWhatItCovers(t *testing.T) {
	rank := [][]byte{sum(1, "a", 8)}
	for lone, files := range map[bool][]format.File{true: filesOf(rank), false: filesOf(rank, rank)} {
		g := check(t, files, schedule.Safe, "").Graph
		if g.Traits().Lone != lone || formattest.Extent(g) != "the calls that were recorded" {
			t.Errorf("%d files give %+v and %v", len(files), g.Traits(), g.Notes())
		}
	}
}

func TestAGapInTheRanks(t *testing.T) {
	rank := [][]byte{sum(1, "a", 8, nested(10, nested(1, []byte("pg_name")), nested(29, []byte("tp"))))}
	files := filesOf(rank, rank, rank, rank)
	if doc := check(t, slices.Delete(files, 2, 3), schedule.Unknown, "lacks rank 2"); doc.Incomplete == nil {
		t.Error("the other ranks could be rewritten")
	}
}
