package command

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgressAppearsLateAndIsWiped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		p := &progress{out: &screen, began: time.Now()}
		shows := func(after time.Duration, want string) {
			t.Helper()
			time.Sleep(after)
			p.mu.Lock()
			defer p.mu.Unlock()
			if got := screen.String(); !strings.HasSuffix(got, want) || want == "" && got != "" {
				t.Errorf("got %q, want %q", got, want)
			}
			screen.Reset()
		}
		p.start("reading")
		p.update(1, 4)
		shows(950*time.Millisecond, "")
		shows(time.Second, "\rreading: 25% (1 s)")
		p.start("verifying")
		shows(time.Second, "\rverifying (2 s)   ")
		p.stop()
		shows(time.Second, "\r"+strings.Repeat(" ", 18)+"\r")
		shows(time.Second, "")
		p.timer.Stop()
	})
}
