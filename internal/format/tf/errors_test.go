package tf

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestBadInput(t *testing.T) {
	chain := func(depth int, calls string) string {
		text := nodes("x Placeholder; c f0 x") + library(fmt.Sprint("f", depth), "u", "u", "a sum1 u")
		for i := range depth {
			text += library(fmt.Sprint("f", i), "u", "u", strings.ReplaceAll(calls, "$", fmt.Sprint("f", i+1)))
		}
		return text
	}
	deepConds := "s0 Placeholder\n"
	for i := range 1100 {
		deepConds += fmt.Sprintf("s%d Switch s%[2]d s%[2]d\n", i+1, i)
	}
	var deepAttr []byte // a function, whose attribute is a function, and so on
	for range 400 {
		deepAttr = appendField(nil, 2, appendField(nil, 10, appendField(nil, 2, deepAttr)))
	}
	deepNode := appendField(nil, graphNode, appendField([]byte("\n\x01a\x12\x01X"), pb.NodeAttr, deepAttr))
	for want, content := range map[string]string{
		`g0 at byte 1: an attribute is nested more than 1000`:  string(deepNode),
		`g0:2:6: node "a" has the name of an earlier node`:     nodes("a X; a Y"),
		`g0:1:6: node "a" has the input "^b", but there is no`: nodes("a X ^b"),
		`has the input "b:x"`:                                  nodes("a X b:x; b X"),
		`the data input "b" after a control input`:             nodes("a X ^b b; b X"),
		`node "a" has no op`:                                   `node { name: "a" }`,
		`a node has no name`:                                   `node { op: "X" }`,
		`g0:1:18: a NodeDef has no field "inptu"`:              `node { name: "a" inptu: "b" }`,
		`g0:1:16: the file ends too soon`:                      `node { name: "a`,
		`g0:1:14: expected a string, found '1'`:                `node { name: 1 }`,
		`nested more than 1000`:                                "versions {" + strings.Repeat("a {", 2000),
		`lacks the integer attribute "group_size"`:             nodes("a CollectiveReduce"),
		`has a group of 99999999999`:                           nodes("a sum1 group_size=99999999999"),
		`needs 2 data inputs`:                                  nodes("a Switch"),
		`calls the function "f", which is not in the library`:  nodes("a PartitionedCall f=&f"),
		`calls the function "__inference_f_1"`:                 nodes("a __inference_f_1"),
		`node "c" of function "g" calls "f" recursively`: nodes("a f") + library("f", "", "", "b g") +
			library("g", "", "", "c f"),
		`needs a function of 0 arguments and 0 results, but "f"`: nodes("a f") + library("f", "u", "", ""),
		`function "f" returns "b:z:0"`:                           library("f", "", "b:z:0", ""),
		`function "f" is defined twice`:                          library("f", "", "", "") + library("f", "", "", ""),
		`node "a" has 0 outputs, but another is asked for`:       nodes("a f; b X a") + library("f", "", "", "c sum1"),
		`would add more than 8388608 nodes`:                      chain(60, "a $ u; b $ u"),
		`function "f1000" is nested more than 1000`:              chain(1100, "a $ u"),
		`node "s1001" is nested more than 1000`:                  nodes(deepConds),
		`g0: train_op fetches "gone", but there is no such node`: `graph_def {} ` +
			`collection_def { key: "train_op" value { node_list { value: "gone" } } }`,
		`g0 at byte 8: these bytes are not a protobuf field`: "\n\x06\n\x01a\x12\x01X" +
			strings.Repeat("\xff", 11),
		`g0 at byte 8: a field runs past the end of its message`:  "\n\x09\n\x01a\x12\x01X\x1a\x05b",
		`g0 at byte 10: a field runs past the end of its message`: "\n\x0b\n\x01a\x12\x01X\x2a\x03\x0a\x05T",
	} {
		if _, err := parse(format.Options{}, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	_, err := parse(targets("trains"), nodes("train NoOp"))
	if err == nil || !strings.Contains(err.Error(), `did you mean "train"`) {
		t.Errorf("got %v, want a near match", err)
	}
}

func TestTruncatedFilesAreRecognised(t *testing.T) {
	for _, name := range []string{"multi_device.pb", "race_v3.pbtxt", "init_and_train.rank0.*", "saved_model_v2/*.pb"} {
		content := fixture(t, name)[0]
		if _, err := parse(format.Options{}, content[:len(content)/2]); !errors.Is(err, format.ErrTruncated) {
			t.Errorf("half of %s: got %v", name, err)
		}
	}
}

func TestOtherFormatsAreNotSniffed(t *testing.T) {
	for _, content := range []string{
		"", "\n{\"lockstep\": 1}", "digraph { node [shape=box] }", "HloModule m", "version: 2\n", "\x80\x02}q\x00",
		"\n\x10\n\x05jit_f\x12\x07main.12", "\n\nnodes are listed below",
	} {
		if Format.Sniff([]byte(content)) {
			t.Errorf("%q is taken for a TensorFlow graph", content)
		}
	}
}

func TestDeepChain(t *testing.T) {
	var text strings.Builder
	const depth = 40_000 // enough to be scanned in parallel
	for i := depth; i > 0; i-- {
		if i > 5000 {
			fmt.Fprintf(&text, "node { name: 'n%d' op: 'Identity' input: 'n%d' }\n", i, i-1)
		} else {
			text.WriteString(nodes(fmt.Sprintf("n%d sum%[1]d n%d", i, i-1)))
		}
	}
	chain := text.String() + nodes(fmt.Sprintf("n0 sum0; last sum9999 n%d", depth))
	opts := format.Options{SkipShapes: true}
	expect(t, opts, []string{chain, chain}, schedule.Safe, "")
	doc, err := parse(opts, chain)
	check(t, err)
	for i := range 5001 { // the nodes are written from the last to the first
		id := graph.NodeID(depth - i)
		if name, key := doc.Graph.Name(id), doc.Graph.Op(id).Key; name != fmt.Sprint("n", i) || key != fmt.Sprint(i) {
			t.Fatalf("collective %d is %s, with the key %s", i, name, key)
		}
	}
	if _, err := parse(opts, chain+nodes("bad CollectiveReduce")); err == nil {
		t.Error("an op without attributes was accepted")
	}
}

// FuzzRead checks that no input panics, and that whatever is rewritten reads again.
func FuzzRead(f *testing.F) {
	for _, name := range []string{"fn_if.rank0.*", "fn_while.rank0.*", "fn_twice.rank0.*", "while_v1_split.*",
		"cond_v1_dead.*"} {
		f.Add(fixture(f, name)[0])
	}
	f.Add(nodes("x Placeholder; a sum1 u/in; b sum2 u/in; s Switch a b T=DT_FLOAT; c sum3 s; m Merge c s:1") +
		loopV1(10, "u=x:m"))
	f.Add("meta_graphs { graph_def {" + nodes("x Const value=2; a NcclBroadcast x @/gpu:0; b f a @/gpu:1") +
		library("f", "u", "a:data:0 ^a", "a CollectiveReduceV2 u u u u; b HorovodBroadcast u root_rank=0") + "} }")
	f.Fuzz(func(t *testing.T, content string) {
		doc, err := parse(format.Options{}, content)
		if err != nil || doc.Graph.Len() > 5000 {
			return
		}
		plan, err := schedule.Serialize(doc.Graph, schedule.Options{})
		if err != nil {
			return
		}
		if edits, err := doc.Edits(plan.Patch); err == nil {
			_, err = parse(format.Options{}, splice([]string{content}, edits)...)
			check(t, err)
		}
	})
}

// Control flow that is wired at random is read or refused, and never panics.
// If a rewrite is claimed to be safe, it reads back so.
func TestMiswiredControlFlow(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	base := nodes(`x Placeholder; p Placeholder; a sum1 u/in; b sum2 u/in; s Switch a p2 T=DT_FLOAT; p2 Identity u/in
		c sum3 s; m Merge c s:1; d sum4 x; k PartitionedCall m d2 f=&f; d2 Neg b; e sum5 u/out
		t Switch x p T=DT_FLOAT; g sum6 t:1`) +
		loopV1(10, "u=x:k")
	functions := library("f", "u v", "a:data:0", "a sum7 u")
	names := regexp.MustCompile(`name: "([^"]*)" op`).FindAllStringSubmatch(base, -1)
	ops := strings.Fields("Switch Merge Enter Exit NextIteration LoopCond ControlTrigger Identity NcclBroadcast")
	words := regexp.MustCompile(`(input|op): "[^"]*"`)
	proved := 0
	for range 800 {
		text := words.ReplaceAllStringFunc(base, func(word string) string {
			switch name := names[rng.IntN(len(names))][1]; {
			case rng.IntN(40) > 0:
				return word
			case word[0] == 'o':
				return fmt.Sprintf("op: %q", ops[rng.IntN(len(ops))])
			default:
				return fmt.Sprintf([]string{`input: "%s"`, `input: "%s:1"`, word + ` input: "^%s"`}[rng.IntN(3)], name)
			}
		}) + functions
		doc, err := parse(format.Options{}, text)
		if err != nil {
			continue
		}
		plan, err := schedule.Serialize(doc.Graph, schedule.Options{Agreed: true, Whole: true})
		if err != nil || !plan.Proved {
			continue
		}
		if edits, err := doc.Edits(plan.Patch); err == nil {
			if after := verify(t, format.Options{}, splice([]string{text}, edits)...); after.Verdict != schedule.Safe {
				t.Fatalf("the rewrite of\n%s\nis %v", text, after.Findings)
			}
			proved++
		}
	}
	if proved < 100 {
		t.Errorf("only %d graphs were rewritten", proved)
	}
}
