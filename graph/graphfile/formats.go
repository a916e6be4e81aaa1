package graphfile

import (
	"regexp"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/format/chakra"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/internal/format/flight"
	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/format/joblog"
	"github.com/lockstep-sched/lockstep/internal/format/lockjson"
	"github.com/lockstep-sched/lockstep/internal/format/record"
	"github.com/lockstep-sched/lockstep/internal/format/tf"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// formats is tried in order, so those with a signature go before the binary
// ones that must be guessed at.
var formats = []*format.Format{
	&record.Format,
	&lockjson.Format,
	&dot.Format,
	&hlo.Format,
	&flight.Format,
	&tf.Format,
	&chakra.Format,
}

// usualExtensions are those that a rank's file may have, even if the others do not.
var usualExtensions = map[*format.Format][]string{
	&lockjson.Format: {".json"},
	&dot.Format:      {".dot", ".gv"},
	&hlo.Format:      {".hlo"},
	&flight.Format:   {".pkl", ".pickle"},
	&record.Format:   {".rec"},
	&tf.Format:       {".pb", ".pbtxt", ".meta"},
	&chakra.Format:   {".et"},
}

// marks match what is typical of a format anywhere in a file, and so find one
// that a title or a slip keeps from being detected.
var marks = map[*format.Format]func() *regexp.Regexp{
	&lockjson.Format: text.Pattern(`(?im)(^|["'{])\s*(lockstep["']?\s*:\s*["']?\d|op["']\s*:\s*["'])`),
	&dot.Format:      text.Pattern(`(?i)\bdigraph\b[^{\n]*\s*\{|[\[,]\s*op\s*=`),
	&hlo.Format:      text.Pattern(`\bHloModule \S|\bENTRY %?[\w.-]+ [({]`),
	&flight.Format:   text.Pattern(`pg_config|profiling_name|collective_seq_id`),
	&tf.Format:       text.Pattern(`\bnode:? \{\s*name: `),
}

// marked reports whether data has the marks of a format.
func marked(f *format.Format, data []byte) bool { return marks[f] != nil && marks[f]().Match(data) }

// detect returns the format of a file's content, or nil.
func detect(data []byte) *format.Format {
	if len(data) == 0 || joblog.Sniff(data) {
		return nil
	}
	for _, f := range formats {
		if f.Sniff(data) {
			return f
		}
	}
	return nil
}
