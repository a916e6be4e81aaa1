package hlo

import (
	"strings"
	"testing"
)

// The parser passes over attributes that it has seen, which must lose nothing that they say.
func TestRepeatedAttributesAreStillRead(t *testing.T) {
	const text = `HloModule m, replica_count=4
f {
  ROOT x = f32[] parameter(0)
}
ENTRY main {
  x = f32[] parameter(0), channel_id=12345
  a = f32[] all-gather(x), channel_id=12345
  b = f32[] negate(x), channel_id=12345
  c = f32[] negate(x), channel_id=12345
  , control-predecessors={a}
  d = f32[] call(x), to_apply=f, channel_id=12345
  e = f32[] call(x), to_apply=f, channel_id=12345
  g = f32[] negate(x), control-predecessors={b}
  h = f32[] negate(x), control-predecessors={b}
  ROOT i = f32[] negate(x), channel_id=12345
}`
	modules, err := parse(&filesOf(text)[0], nil, pieceSize)
	if err != nil {
		t.Fatal(err)
	}
	for _, in := range modules[0].entry.body {
		waits, calls := strings.ContainsAny(in.name, "cgh"), strings.ContainsAny(in.name, "de")
		tagged := in.attr("channel_id") == "12345"
		if (in.after != nil) != waits || (in.callees != nil) != calls || tagged == strings.ContainsAny(in.name, "gh") {
			t.Errorf("%s has the attributes %q, and the links %+v", in.name, in.attrs, in.links)
		}
	}
}
