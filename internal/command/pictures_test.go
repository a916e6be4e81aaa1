package command

import (
	"testing"
)

func TestWantsColour(t *testing.T) {
	for _, c := range []struct {
		path, noColor, term string
		terminal, want      bool
	}{
		{"", "", "xterm", true, true},
		{"-", "", "xterm", true, true},
		{"", "", "xterm", false, false},
		{"waves.txt", "", "xterm", true, false},
		{"", "1", "xterm", true, false},
		{"", "", "dumb", true, false},
	} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		if wantsColour(c.path, c.terminal) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
