package prototext

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

// option describes a message of the protobuf module, whose parser is the oracle.
var option = &Message{Name: "UninterpretedOption", Closed: true, Fields: []Field{
	{Name: "name", Num: 2, Kind: Nested, Of: &Message{Fields: []Field{
		{Name: "name_part", Num: 1, Kind: String}, {Name: "is_extension", Num: 2, Kind: Int},
	}}},
	{Name: "negative_int_value", Num: 5, Kind: Int},
	{Name: "string_value", Num: 7, Kind: String},
	{Name: "double_value"},
}}

func FuzzTranslate(f *testing.F) {
	for _, text := range []string{
		`name { name_part: "a" is_extension: true } name: < name_part: 'b' "c"; is_extension: f >, ` +
			`negative_int_value: -12`,
		"name: [{name_part: \"\"}, {is_extension: 1}] # }\r\n double_value: -1.5e-3 negative_int_value: 0x1f",
		`string_value: "\a\0\377\x4\x41b\u00e9\U0001F600\'\"\\\?" name []`,
		"name {\n  name_part: \"a\"\n  \"b\"\n}\nname {\n  name_part: \"it's\"\n  , is_extension: t\n}\n" +
			"name {\n  name_part: \"eight ch\\\"\"\n}\nname {\n  name_part: \"\"\n}\n" +
			"string_value: \"" + strings.Repeat("x", 128) + "\"\nnegative_int_value: 1\n",
		`name { name_part: "` + strings.Repeat("long", 5000) + `" }`,
	} {
		if _, err := Translate([]byte(text), option); err != nil {
			f.Errorf("%.80s: %v", text, err)
		}
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		wire, err := Translate([]byte(text), option)
		var got, want descriptorpb.UninterpretedOption
		if err != nil || (prototext.UnmarshalOptions{AllowPartial: true}).Unmarshal([]byte(text), &want) != nil {
			return
		}
		if err := (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(wire, &got); err != nil {
			t.Fatal(err)
		}
		// Only the module reads an escaped pair of surrogates as one character.
		want.DoubleValue = nil
		if !proto.Equal(&got, &want) && !strings.Contains(strings.ToLower(text), `\ud`) {
			t.Errorf("got %v, want %v", &got, &want)
		}
	})
}

func TestQuoteReadsBack(t *testing.T) {
	const s = "a\"b\\c\n\x00\xff1é"
	wire, err := Translate([]byte("string_value: "+Quote(s)), option)
	if err != nil || string(wire[2:]) != s {
		t.Errorf("got %q, %v", wire, err)
	}
}

func TestErrorsGiveThePlace(t *testing.T) {
	for _, text := range []string{ // the fault is at the bar
		`name { |] }`, `name |"a"`, `string_value |"a"`, `string_value: "|\q"`, "string_value: \"a|\n\"",
		`negative_int_value: |1.5`,
		`name [{} |{}]`, `|nome {}`, `name { is_extension: |yes }`, `name {|`, `name { |>`, "|\x00",
	} {
		before, after, _ := strings.Cut(text, "|")
		_, err := Translate([]byte(before+after), option)
		if fault, ok := errors.AsType[*Error](err); !ok || fault.Offset != len(before) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// Pieces and memos are short cuts, which must give the same bytes and the same errors.
func TestShortCutsChangeNothing(t *testing.T) {
	defer func(old int) { pieceSize = old }(pieceSize)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	pieceSize = 300
	schema := func(short bool) *Message {
		attr := &Message{Fields: []Field{{Name: "key", Num: 1, Kind: String}, {Name: "i", Num: 2, Kind: Int}}}
		node := &Message{Placed: true, Fields: []Field{{Name: "attr", Num: 1, Kind: Nested, Of: attr, Repeats: short}}}
		graph := &Message{Closed: true, Bulky: short, Fields: []Field{{Name: "node", Num: 1, Kind: Nested, Of: node}}}
		return &Message{Fields: []Field{{Name: "graph", Num: 1, Kind: Nested, Of: graph}}}
	}
	var nodes strings.Builder
	for i := range 60 {
		fmt.Fprintf(&nodes, "  node {\n    attr { key: %q i: %d }\n  }\n", strings.Repeat("k", 60*(i%2)), i%3)
	}
	text := "graph {\n" + nodes.String() + "}\ngraph {\n" + nodes.String() + "}\n"
	for _, slip := range []string{"", "}", "\n  node {\n", "\n  node { }\n", `"`, "#", "x"} {
		for at := 0; at < len(text); at += 101 {
			damaged := []byte(text[:at] + slip + text[at:])
			want, wantErr := Translate(damaged, schema(false))
			got, err := Translate(damaged, schema(true))
			if !bytes.Equal(got, want) || !reflect.DeepEqual(err, wantErr) {
				t.Fatalf("with %q at %d: got %q, %v\nwant %q, %v", slip, at, got, err, want, wantErr)
			}
		}
	}
}
