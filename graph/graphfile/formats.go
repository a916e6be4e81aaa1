package graphfile

import (
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/chakra"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/format/flight"
	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/format/lockjson"
	"github.com/lockstep-sched/lockstep/internal/format/tf"
)

// An entry is a format that Read knows.
type entry struct {
	*format.Format
	// family, unless empty, is shared by formats that one job may mix. The Read
	// of any of them takes the files of all.
	family string
}

// formats is tried in order, so those with a signature go before the binary
// ones that must be guessed at.
var formats = []entry{
	{Format: &lockjson.Format},
	{Format: &dot.Format},
	{Format: &hlo.Format},
	{Format: &flight.Format},
	{Format: &tf.Format},
	{Format: &chakra.Format},
}

// detect returns the format of a file's content, or nil.
func detect(data []byte) *entry {
	if len(data) == 0 {
		return nil
	}
	for i := range formats {
		if formats[i].Sniff(data) {
			return &formats[i]
		}
	}
	return nil
}

func (e *entry) mixesWith(other *entry) bool {
	return e == other || e.family != "" && e.family == other.family
}
