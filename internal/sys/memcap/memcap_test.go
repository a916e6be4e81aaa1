package memcap_test

import (
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/memcap"
)

func TestMeterMeasuresOnlyWhenTheCapMayBePassed(t *testing.T) {
	const gb = 1 << 30
	used, others, measured := int64(gb), int64(0), 0
	m := memcap.Meter{
		Cap: 4 * gb, Free: func() int64 { return 16*gb - used - others },
		Measure:  func() int64 { measured++; return used },
		Estimate: func() int64 { return used },
	}
	now := time.Now()
	for _, step := range []struct {
		what         string
		used, others int64
		measured     int
		exceeded     bool
	}{
		{"at first", gb, 0, 1, false},
		{"after a little growth", gb + gb/4, 0, 1, false},
		{"when others take memory", 4 * gb, 5 * gb, 2, false},
		{"when the machine runs out", 4 * gb, 12*gb - memcap.Reserve/2, 2, true},
		{"just past the cap", 4*gb + 1, 5 * gb, 3, true},
	} {
		used, others = step.used, step.others
		if got := m.Exceeded(now); got != step.exceeded || measured != step.measured {
			t.Errorf("%s: exceeded is %v, after %d measurements", step.what, got, measured)
		}
		if m.Peak != used {
			t.Errorf("%s: the peak is %d, and %d are used", step.what, m.Peak, used)
		}
	}
}

func TestOfCountsWhatIsTouched(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has these figures")
	}
	const size = 64 << 20
	self := []int{os.Getpid()}
	debug.FreeOSMemory() // or the block could lie on pages that are counted already
	before, block := memcap.Of(self), make([]byte, size)
	for i := 0; i < size; i += 4096 {
		block[i] = 1
	}
	if grown := memcap.Of(self) - before; grown < size*9/10 || memcap.Free() <= 0 {
		t.Errorf("it grew by %d bytes, and %d are free", grown, memcap.Free())
	}
	if one, all := memcap.Of(self), memcap.Roughly(slices.Repeat(self, 100)); all < 90*one || all > 110*one {
		t.Errorf("a hundred processes of %d bytes are put at %d", one, all)
	}
	runtime.KeepAlive(block)
}
