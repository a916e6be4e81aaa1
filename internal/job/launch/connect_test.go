package launch

import (
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/report"
)

func TestOnlyTheCommandIsToldOfTheStoreFlag(t *testing.T) {
	_, err := Connect(t.Context(), Place{Rank: 1, Size: 2}, "", time.Second)
	if err == nil {
		t.Fatal("connected to nothing")
	}
	for _, audience := range []report.Audience{report.Library, report.Command} {
		said := audience.Explain(err)
		if !strings.Contains(said, "MASTER_ADDR") || strings.Contains(said, "--store") != bool(audience) {
			t.Errorf("for the command %v, got %q", audience, said)
		}
	}
}
