package jsonscan

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lockstep-sched/lockstep/internal/format"
)

func scan(data []byte) error {
	s := Scanner{Data: data}
	s.Skip()
	s.End()
	_, err := s.Err()
	return err
}

func FuzzAgainstEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a": [1, -2.5e+3, true, false, null], "b": {}}`, `[]`, `[1,]`, `{"a":1,}`, `{"a" 1}`, `{a:1}`, `01`, `-`,
		`1.`, `1e`,
		`nul`, `NaN`, `1 2`, "\x00", "[\x00]", "1\x00", ``, `"\ud83d\ude00 \ud800 \u00e9\n\/"`, `"\x"`, `"\u12"`,
		`"\u+123"`, `"\`,
		"\"a long string with a\ttab\"", `"a long string with a \" in it"`, "\"\xff\xa2\xdc\x9f long enough\"",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := scan(data); (err == nil) != json.Valid(data) && !errors.Is(err, format.ErrTooDeep) {
			t.Fatalf("%q: error %v, but json.Valid says %v", data, err, json.Valid(data))
		}
		var value any
		if utf8.Valid(data) && json.Unmarshal(data, &value) == nil {
			if want, ok := value.(string); ok {
				if got := (&Scanner{Data: data}).Text(); got != want {
					t.Fatalf("%s reads as %q, not %q", data, got, want)
				}
			}
		}
		if got := (&Scanner{Data: AppendQuote(nil, string(data))}).Text(); got != string(data) {
			t.Fatalf("%q, quoted, reads as %q", data, got)
		}
	})
}

func TestDepth(t *testing.T) {
	nest := func(n int) []byte { return []byte(strings.Repeat("[", n) + strings.Repeat("]", n)) }
	if err := scan(nest(format.MaxDepth)); err != nil {
		t.Error(err)
	}
	if err := scan(nest(format.MaxDepth + 1)); !errors.Is(err, format.ErrTooDeep) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestInt(t *testing.T) {
	for literal, want := range map[string]int64{
		"8": 8, "-3": -3, "8.0": 8, "1e3": 1000, "9223372036854775807": 1<<63 - 1,
	} {
		if got, ok := (&Scanner{Data: []byte(literal)}).Int(); !ok || got != want {
			t.Errorf("%s reads as %d, %v", literal, got, ok)
		}
	}
	for _, literal := range []string{"1.5", "9223372036854775808", "1e30", "1e999", `"1"`, "[1]", ""} {
		if got, ok := (&Scanner{Data: []byte(literal)}).Int(); ok {
			t.Errorf("%s reads as %d", literal, got)
		}
	}
}
