package joblog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A source is what the prefixes of a line say of who printed it. A number that they do not give is -1.
type source struct {
	stream string // the pod or the host
	label  int    // the task of `srun --label`, which may be a rank or a node
	local  int    // the rank on its node
	rank   int
	pid    int
}

var nobody = source{label: -1, local: -1, rank: graph.NoRank, pid: -1}

// outer leaves out the rank, which PyTorch puts only before the first line of a message from C++.
func (s source) outer() source {
	s.rank = graph.NoRank
	return s
}

// speaker is equal for all the lines of one process, even those that are glued to another's.
func (s source) speaker() source {
	if s.rank != graph.NoRank {
		s.label, s.local, s.pid = -1, -1, -1
	}
	return s
}

// A prefix is all that launchers and PyTorch put before a line.
type prefix struct {
	source
	text    string
	seconds int64 // see [secondsOf]
	// uncaught is set if it is that of PyTorch's hook for exceptions that nothing caught.
	uncaught bool
}

// A line is one that some parser wants.
type line struct {
	prefix
	all, body string // with its prefix, and without
}

// prefixes stack in any order. Each sets a field from its submatch.
var prefixes = []struct {
	starts  string // the bytes with which it can, other than digits and small letters
	pattern func() *regexp.Regexp
	set     func(p *prefix, value string)
}{
	{"[", text.Pattern(`^\[rank(\d+)\]: `), func(p *prefix, v string) { p.rank, p.uncaught = rankOf(v), true }},
	{"[", text.Pattern(`^\[rank(\d+)\]:`), setRank},
	{"[", text.Pattern(`^\[(?:\d+,)?(\d+)\]<std(?:out|err)>:`), setRank}, // mpirun and horovodrun
	{"[", text.Pattern(`^\[[A-Za-z_]+(\d+)\]:`), func(p *prefix, v string) { p.local = rankOf(v) }},
	{"[", text.Pattern(`^\[(pod/[^\]]+)\] `), setStream},
	{"[0", text.Pattern(`^\[?(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)[.,\d]*(?:Z|[+-]\d\d:?\d\d)?\]?` +
		`(?: (?:stdout|stderr) [FP])? ?`),
		func(p *prefix, v string) { p.seconds = secondsOf(v[5:7]+v[8:10], v[11:]) }},
	{"0 P", text.Pattern(`^(?:P\d+)? *(\d+): `), func(p *prefix, v string) { p.label = rankOf(v) }},
	{"0a", text.Pattern(`^(\d+\.\d+\.\d+\.\d+|[a-z][a-z.-]*\d[a-z\d.-]*): `), setStream}, // pdsh
	{"a", text.Pattern(`^([a-z][\w.-]*[-_]\d+) +\| `), setStream},                        // docker compose
	{"(", text.Pattern(
		`^\([^()]*(?:\(\))?[^()]*pid=(\d+)[^()]*\) `), func(p *prefix, v string) { p.pid = number(v) }},
	{"[", text.Pattern(`^\[(\d+)\] `), func(*prefix, string) {}}, // a viewer's line number
}

func setRank(p *prefix, value string)   { p.rank = rankOf(value) }
func setStream(p *prefix, value string) { p.stream += value }

var (
	// innerRank finds a rank after a prefix that is not known.
	innerRank = text.Pattern(`\[rank(\d+)\]:( ?)|\[rank=(\d+)\] \|\| `)
	glogTime  = text.Pattern(`\b[EWIF](\d{3,4}) (\d\d:\d\d:\d\d)`)
)

// prefixOf reads the prefixes of a line. The result may point into it, but for its stream.
func (s *scanner) prefixOf(text string) prefix {
	p, head, end := prefix{source: nobody}, text[:min(len(text), keptStart)], 0
	for found := true; found && end < len(head); {
		found = false
		start := head[end]
		if '0' <= start && start <= '9' {
			start = '0'
		} else if 'a' <= start && start <= 'z' {
			start = 'a'
		}
		for _, known := range prefixes {
			if strings.IndexByte(known.starts, start) < 0 {
				continue
			}
			if m := known.pattern().FindStringSubmatch(head[end:]); m != nil {
				known.set(&p, m[1])
				end, found = end+len(m[0]), true
				break
			}
		}
	}
	if p.rank == graph.NoRank && strings.Contains(head[end:], "[rank") {
		if m := innerRank().FindStringSubmatch(head[end:]); m != nil {
			p.rank, p.uncaught = rankOf(m[1]+m[3]), m[2] != ""
			end += strings.Index(head[end:], m[0]) + len(m[0])
		}
	}
	p.text, p.stream = text[:end], s.intern(p.stream)
	return p
}

func (s *scanner) newLine(text string) *line {
	p := s.prefixOf(text)
	return &line{prefix: p, all: text, body: text[len(p.text):]}
}

// time returns when a line was printed, or 0.
func (l *line) time() int64 {
	if l.seconds == 0 {
		if m := glogTime().FindStringSubmatch(l.body[:min(len(l.body), keptStart)]); m != nil {
			return secondsOf(m[1], m[2])
		}
	}
	return l.seconds
}

// secondsOf counts from the start of a year, since glog prints none. The date is the month times 100, plus the day.
func secondsOf(date, clock string) int64 {
	before := [...]int{0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335} // the days before each month
	month, day := number(date)/100, number(date)%100
	if month < 1 || month > len(before) {
		return 0
	}
	return int64(((before[month-1]+day)*24+number(clock[:2]))*60+number(clock[3:5]))*60 + int64(number(clock[6:8]))
}

// number returns -1 for digits that are too many, or none.
func number(digits string) int {
	n, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		return -1
	}
	return int(n)
}

// maxRanks bounds a job. A larger number is taken for damage.
const maxRanks = 1 << 17

func rankOf(digits string) int {
	if n := number(digits); 0 <= n && n < maxRanks {
		return n
	}
	return graph.NoRank
}

// ranksIn reads a list such as "0, 1, 2".
func ranksIn(list string) (ranks []int) {
	for word := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		if rank := rankOf(word); rank != graph.NoRank {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
