package tf

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/schedule"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture returns the content of the test graphs that match a pattern.
func fixture(t testing.TB, pattern string) (files []string) {
	t.Helper()
	paths, _ := filepath.Glob("../../../testdata/tf/" + pattern)
	if paths == nil {
		t.Fatalf("no test graph matches %s", pattern)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		if z, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
			data, err = io.ReadAll(z)
			check(t, err)
		}
		files = append(files, string(data))
	}
	return files
}

func parse(opts format.Options, contents ...string) (*format.Document, error) {
	var files []format.File
	for i, content := range contents {
		files = append(files, format.File{Name: fmt.Sprint("g", i), Data: []byte(content), Rank: i})
	}
	return Format.Read(files, opts)
}

func verify(t *testing.T, opts format.Options, contents ...string) *schedule.Report {
	t.Helper()
	doc, err := parse(opts, contents...)
	check(t, err)
	report, err := schedule.Verify(doc.Graph, schedule.Options{})
	check(t, err)
	return report
}

func rewrite(t *testing.T, opts format.Options, contents ...string) []string {
	t.Helper()
	doc, err := parse(opts, contents...)
	check(t, err)
	plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
	check(t, err)
	edits, err := doc.Edits(plan.Patch)
	check(t, err)
	return splice(contents, edits)
}

func splice(contents []string, edits [][]format.Edit) (spliced []string) {
	for i, content := range contents {
		var out strings.Builder
		done := 0
		for _, e := range edits[i] {
			out.WriteString(content[done:e.Start] + string(e.Text))
			done = e.End
		}
		spliced = append(spliced, out.String()+content[done:])
	}
	return spliced
}

func targets(names ...string) (opts format.Options) {
	for _, name := range names {
		opts.Targets = append(opts.Targets, []string{name})
	}
	return opts
}

func nodeNamed(t *testing.T, g *graph.Graph, name string) graph.NodeID {
	t.Helper()
	for id := range graph.NodeID(g.Len()) {
		if g.Name(id) == name && !g.Node(id).Implicit {
			return id
		}
	}
	t.Fatalf("there is no node %s", name)
	return graph.None
}

// nodes writes a text GraphDef. A line is "name op input... attr=value... @device".
// The op "sum" is an allreduce among two, whose instance key follows it.
func nodes(lines string) string { return fields("node", lines) }

func fields(field, lines string) string {
	var out strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(lines, ";", "\n")) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		if key, ok := strings.CutPrefix(words[1], "sum"); ok {
			words = append([]string{words[0], "CollectiveReduce", "group_size=2", "group_key=1", "instance_key=" + key},
				words[2:]...)
		}
		fmt.Fprintf(&out, "%s { name: %q op: %q", field, words[0], words[1])
		for _, word := range words[2:] {
			if key, value, ok := strings.Cut(word, "="); ok {
				fmt.Fprintf(&out, " attr { key: %q value { %s } }", key, attrValue(key, value))
			} else if device, ok := strings.CutPrefix(word, "@"); ok {
				fmt.Fprintf(&out, " device: %q", device)
			} else {
				fmt.Fprintf(&out, " input: %q", word)
			}
		}
		out.WriteString(" }\n")
	}
	return out.String()
}

func attrValue(key, value string) string {
	_, err := strconv.Atoi(value)
	switch {
	case key == "value":
		return "tensor { dtype: DT_INT32 int_val: " + value + " }"
	case err == nil:
		return "i: " + value
	case value == "true":
		return "b: true"
	case value[0] == '&':
		return fmt.Sprintf("func { name: %q }", value[1:])
	case strings.HasPrefix(value, "DT_"):
		return "type: " + value
	case value[0] == '[':
		shape := "shape {"
		for _, size := range strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune("[,]", r) }) {
			shape += " dim { size: " + size + " }"
		}
		if key == "_output_shapes" {
			return "list { " + shape + " } }"
		}
		return shape + " }"
	}
	return fmt.Sprintf("s: %q", value)
}

// library writes a function. Results that start with ^ are control outputs.
func library(name, args, results, lines string) string {
	signature, rest := fmt.Sprintf("name: %q", name), ""
	for _, arg := range strings.Fields(args) {
		signature += fmt.Sprintf(" input_arg { name: %q }", arg)
	}
	for i, result := range strings.Fields(results) {
		if node, ok := strings.CutPrefix(result, "^"); ok {
			signature += fmt.Sprintf(" control_output: %q", node)
			rest += fmt.Sprintf(" control_ret { key: %[1]q value: %[1]q }", node)
		} else {
			signature += fmt.Sprintf(` output_arg { name: "r%d" }`, i)
			rest += fmt.Sprintf(` ret { key: "r%d" value: %q }`, i, result)
		}
	}
	return fmt.Sprintf("library { function { signature { %s }\n%s%s } }\n", signature, fields("node_def", lines), rest)
}

// appendField appends a delimited field.
func appendField[T string | []byte](b []byte, num int, content T) []byte {
	b = protowire.AppendTag(b, protowire.Number(num), protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(content))), content...)
}
