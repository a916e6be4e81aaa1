package graphfile

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

func encodeUTF16(order binary.AppendByteOrder, s string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestEncodingsAreKept(t *testing.T) {
	long := strings.Repeat(" ", 100_000)
	for name, encode := range map[string]func(string) string{
		"plain":          func(s string) string { return s },
		"mark":           func(s string) string { return "\ufeff" + s },
		"UTF-16LE":       func(s string) string { return encodeUTF16(binary.LittleEndian, "\ufeff"+s+long) },
		"UTF-16BE":       func(s string) string { return encodeUTF16(binary.BigEndian, "\ufeff"+s) },
		"gzipped UTF-16": func(s string) string { return gz(encodeUTF16(binary.BigEndian, "\ufeff"+s)) },
		"gzip":           gz,
		"dense gzip":     func(s string) string { return gz("\ufeff" + s + long) },
	} {
		s, err := Parse(name, []byte(encode(plain)))
		check(t, err)
		for want, p := range map[string]graph.Patch{plain: nil, patched: patch} {
			var out strings.Builder
			check(t, s.Rewrite(&out, 0, p))
			if out.String() != encode(want) {
				t.Errorf("%s: wrote %.200q", name, out.String())
			}
		}
	}
}

// A rank's file must not be skipped for its encoding, whatever its name.
func TestUTF16NeedsItsMark(t *testing.T) {
	enter(t, tree{
		"little": encodeUTF16(binary.LittleEndian, plain), "job/r0.json": plain, "job/r1.json": plain,
		"job/last.md": encodeUTF16(binary.BigEndian, plain),
		"ok/r0.json":  plain, "ok/notes.txt": encodeUTF16(binary.LittleEndian, "Dear all, it hangs."),
	})
	for path, file := range map[string]string{"little": "little", "job": "last.md"} {
		_, err := Read(path)
		wantError(t, err, file+": it is UTF-16 without a byte order mark")
	}
	if skipped := mustRead(t, "ok").Skipped(); len(skipped) != 1 {
		t.Errorf("skipped %q", skipped)
	}
}

func TestUneditedGzipIsCopied(t *testing.T) {
	packed := gzNamed(plain[:20], "first") + gzNamed(plain[20:], "second")
	s, err := Options{Stdin: strings.NewReader(packed)}.Read("-")
	check(t, err)
	var out strings.Builder
	check(t, s.Rewrite(&out, 0, nil))
	if out.String() != packed {
		t.Error("the bytes changed")
	}
	wantError(t, s.Rewrite(&out, 1, nil), "no file 1")
	wantError(t, s.Rewrite(&out, 0, graph.Patch{{From: 0, To: 2}}), "only 2 nodes")
	_, err = s.SaveInPlace(t.Context(), patch)
	wantError(t, err, "<stdin> cannot be rewritten in place")
}

func TestSizeLimit(t *testing.T) {
	defer func(old int64) { maxSize = old }(maxSize)
	maxSize = 1000
	large := plain + strings.Repeat(" ", 1000)
	enter(t, tree{"large": large, "bomb": gz(large), "fits": gz(large[:1000])})
	mustRead(t, "fits")
	for _, path := range []string{"large", "bomb", "-"} {
		_, err := Options{Stdin: strings.NewReader(large)}.Read(path)
		wantError(t, err, "more than the limit")
	}
}

func TestRanksIn(t *testing.T) {
	for names, want := range map[string][]int{
		"g10.pb g2.pb g11.pb":             {10, 2, 11},
		"v2/g10.pb v2/g11.pb":             {10, 11},
		"w1/model.pb w0/model.pb":         {1, 0},
		"n1_rank9_p77 n0_rank3_p78":       {9, 3},
		"t1_1766000000123 t0_17660000004": {1, 0},
		"t1_500 t0_600":                   {1, 0},
		"t0_500 t2_600":                   {0, 2},
		"t5_500 t7_600":                   nil,
		"x12/a.pb x12/b1.pb":              nil,
		"a1 b1":                           nil,
		"rank7":                           nil,
	} {
		if got := ranksIn(strings.Fields(names)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", names, got, want)
		}
	}
}

func TestDirectories(t *testing.T) {
	enter(t, tree{
		"job/r10.json": plain, "job/r2.json.gz": gz(plain), "job/.r3.json": plain, "job/r2.json~": plain,
		"job/README.md": "# job", "job/config.json": `{"nodes": 4}`, "job/logs/r2.log": "",
		"hosts/b/g.json": plain, "hosts/a/g.json": plain,
	})
	var heard []float64
	s, err := Options{Progress: func(done, total int) {
		heard = append(heard, float64(done)/float64(total))
	}}.Read("job")
	check(t, err)
	got := filepath.ToSlash(fmt.Sprint(s.Files(), s.Graph().Ranks(), s.Notes()))
	want := "[job/r2.json.gz job/r10.json] [2 10] " +
		"[skipped what is not lockstep JSON: README.md, config.json, logs and r2.json~]"
	if got != want {
		t.Errorf("got %s", got)
	}
	if !slices.IsSorted(heard) || heard[len(heard)-1] != 1 {
		t.Errorf("progress was %v", heard)
	}
	if got := filepath.ToSlash(fmt.Sprint(mustRead(t, "hosts").Files())); got != "[hosts/a/g.json hosts/b/g.json]" {
		t.Errorf("got %s", got)
	}
}

func TestBadInputs(t *testing.T) {
	enter(t, tree{
		"a.json": plain, "b.dot": "digraph {}", "notes.txt": "Dear all", "empty": "", "bare/": "", "docs/a": "Dear",
		"docs/b": "all",
		"cut.gz": gz(plain)[:40], "odd": encodeUTF16(binary.BigEndian, "\ufeff"+plain) + "x", "model.zip": "PK\x03\x04",
		"zeroed/r0.json": plain, "zeroed/r1.json": "\x00\x00\x00", "hosts/left.json": plain, "hosts/right.json": "",
		"models/m0/saved_model.pb": plain, "models/m1/variables/": "",
	})
	for paths, want := range map[string]string{
		"":                 "no input",
		"absent":           "absent: ",
		"notes.txt":        "notes.txt: its format is not known. The formats that can be read are ",
		"a.json notes.txt": "notes.txt: its format is not known",
		"model.zip":        "a zip archive",
		"empty":            "empty: the file is empty",
		"bare":             "bare: the directory holds no files",
		"docs":             "docs: found no graph among a and b",
		"cut.gz":           "cut.gz: the gzip stream is damaged",
		"odd":              "odd: the UTF-16 text is damaged",
		"a.json b.dot":     "a.json is lockstep JSON, but b.dot is DOT",
		"a.json ./a.json":  "given twice",
		"- -":              "given twice",
		"zeroed":           "zeroed/r1.json: its format is not known",
		"hosts":            "hosts/right.json: the file is empty",
		"models":           "models/m1: it is a directory, and no SavedModel",
	} {
		_, err := Read(strings.Fields(paths)...)
		wantError(t, err, want)
	}
}

func TestSalvage(t *testing.T) {
	var given []string
	defer func(old []*format.Format) { formats = old }(formats)
	formats = []*format.Format{{
		Name: "dump", Salvages: true,
		Sniff: func(data []byte) bool { return data[0] == '!' },
		Read: func(files []format.File, _ format.Options) (*format.Document, error) {
			for _, f := range files {
				given = append(given, fmt.Sprint(f.Rank, string(f.Data), " ", f.Damage != nil))
			}
			g, err := new(graph.Builder).Build()
			return &format.Document{Graph: g}, err
		},
	}}
	cut := gz("!cut")
	enter(t, tree{
		"d/rank_0": "!ok", "d/rank_1": "", "d/rank_2": "junk", "d/rank_3.gz": cut[:len(cut)-4], "d/README": "Dear all",
	})
	s := mustRead(t, "d")
	if want := []string{"0!ok false", "1 false", "2junk false", "3!cut true"}; !slices.Equal(given, want) {
		t.Errorf("the reader got %q", given)
	}
	_, err := s.Save(t.Context(), "out", nil)
	wantError(t, err, "dump cannot hold added edges")
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(gz(plain)))
	f.Add([]byte(encodeUTF16(binary.LittleEndian, "\ufeff"+plain)))
	f.Fuzz(func(t *testing.T, data []byte) {
		var in input
		in.decode(data)
		if in.err != nil || in.Damage != nil {
			return
		}
		var out strings.Builder
		check(t, in.write(&out, nil, in.gzipped != nil))
		if out.String() != string(data) {
			t.Fatalf("%q came back as %q", data, out.String())
		}
	})
}

func TestOptionsMustNameSomething(t *testing.T) {
	for want, o := range map[string]Options{
		`no op type "y"`: {Ops: map[string]graph.Kind{"y": graph.Barrier}},
		`no group "tp"`:  {Groups: map[string][]int{"tp": {0, 1}}},
	} {
		_, err := o.Parse("g", []byte(plain))
		wantError(t, err, want)
		if strings.Contains(err.Error(), "--") {
			t.Errorf("a Go program is told of a flag: %v", err)
		}
		o.Subset = true
		_, err = o.Parse("g", []byte(plain))
		check(t, err)
	}
}

func TestGzipThatSwellsIsRefused(t *testing.T) {
	// The members of a gzip file add up.
	blanks := strings.Repeat(gz(strings.Repeat(" ", 1<<20)), 300)
	padding := gz(rand.Text()) // which makes the file too large for the ratio to matter
	for want, content := range map[string]string{
		"over 250 times larger; gunzip it first": gz(plain) + blanks,
		"256 MiB for DOT":                        gz("digraph {") + blanks + strings.Repeat(padding, 40_000),
	} {
		_, err := Parse("bomb", []byte(content))
		wantError(t, err, want)
	}
}
