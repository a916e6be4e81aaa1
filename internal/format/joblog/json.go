package joblog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/text"
)

// These read `ncclras -f json` and `py-spy dump --json`. People append several answers to a
// file, and put lines such as the date between them.

var (
	rasStart = text.Pattern(`^(?:[^{]{0,200}\n)?\s*\{[^{]*"communicators"\s*:\s*\[`)
	spyStart = text.Pattern(`^(?:[^{]{0,200}\n)?\s*\[\s*\{\s*"`)
	// NCCL 2.28 leaves out a comma wherever a rank is missing.
	lostComma  = text.Pattern(`(\d)(\s+"status")`)
	valueStart = text.Pattern(`(?m)^[ \t]*(?:\[\s*)?\{`)
)

func isJSON(head []byte) bool {
	return bytes.Contains(head, []byte(`"communicators"`)) && rasStart().Match(head) ||
		(bytes.Contains(head, []byte(`"owns_gil"`)) || bytes.Contains(head, []byte(`"short_filename"`))) &&
			spyStart().Match(head)
}

// maxJSON bounds a file of either kind, which is read whole.
const maxJSON = 256 << 20

func (s *scanner) readJSON(r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, maxJSON+1))
	if err != nil {
		return err
	} else if len(data) > maxJSON {
		return fmt.Errorf("it holds more than the limit of %d MiB of JSON", maxJSON>>20)
	}
	data = lostComma().ReplaceAll(data, []byte("$1,$2"))
	for at := valueStart().FindIndex(data); at != nil && s.err == nil; at = valueStart().FindIndex(data) {
		s.line, data = s.line+bytes.Count(data[:at[0]], newline), bytes.TrimLeft(data[at[0]:], " \t")
		d := json.NewDecoder(bytes.NewReader(data))
		read := s.readQuery
		if data[0] == '[' {
			read = s.readThreads
		}
		if err := read(d); err != nil {
			return fmt.Errorf("line %d: the JSON that starts here is damaged: %w", s.line, err)
		}
		s.line, data = s.line+bytes.Count(data[:d.InputOffset()], newline), data[d.InputOffset():]
	}
	return s.err
}

// A rasRank is a member of a communicator, as ncclras writes it.
type rasRank struct {
	Rank, PID int
	Host      string
	GPU       int              `json:"cuda_dev"`
	Counts    map[string]int64 `json:"collective_counts"`
	Status    struct {
		Dead bool `json:"considered_dead"`
	}
}

func (s *scanner) readQuery(d *json.Decoder) error {
	var answer struct {
		Timestamp     string
		Communicators []struct {
			Hash    string
			Size    int
			Ranks   []rasRank
			Missing []rasRank `json:"missing_ranks"`
		}
	}
	if err := d.Decode(&answer); err != nil || answer.Communicators == nil {
		return err
	}
	s.newQuery(&line{prefix: prefix{source: nobody}})
	s.query.time = answer.Timestamp
	for _, given := range answer.Communicators {
		c := &rasComm{
			hash: excerpt(strings.TrimPrefix(given.Hash, "0x")), line: s.line, size: min(given.Size, maxRanks),
			members: map[int]rasProcess{},
		}
		for i, r := range slices.Concat(given.Ranks, given.Missing) {
			if r.Rank < 0 || r.Rank >= maxRanks {
				return fmt.Errorf("%d is no rank", r.Rank)
			}
			c.members[r.Rank] = rasProcess{host: excerpt(r.Host), pid: r.PID, gpu: r.GPU}
			if i >= len(given.Ranks) {
				c.missing, c.absent = append(c.missing, r.Rank), c.absent+1
			}
			if r.Status.Dead {
				s.query.dead = append(s.query.dead, c.members[r.Rank])
			}
		}
		c.sets, s.query.comms = countSets(given.Ranks), append(s.query.comms, c)
	}
	return nil
}

// countSets folds the ranks that have launched as many collectives of a kind.
func countSets(ranks []rasRank) (sets []*countSet) {
	type key struct {
		op    string
		count int64
	}
	index := map[key]*countSet{}
	for _, r := range ranks {
		for _, op := range slices.Sorted(maps.Keys(r.Counts)) {
			k := key{excerpt(op), r.Counts[op]}
			if index[k] == nil {
				index[k] = &countSet{op: k.op, count: k.count}
				sets = append(sets, index[k])
			}
			index[k].size, index[k].slots = index[k].size+1, append(index[k].slots, r.Rank)
		}
	}
	return sets
}

// readThreads reads one answer of py-spy, which may hold a process's children too.
func (s *scanner) readThreads(d *json.Decoder) error {
	var threads []struct {
		PID    int
		Name   string `json:"thread_name"`
		Frames []struct {
			Name, Filename string
			Line           int
		}
	}
	if err := d.Decode(&threads); err != nil {
		return err
	}
	dumps := map[int]*dump{}
	for _, given := range threads {
		if dumps[given.PID] == nil {
			l := &line{prefix: prefix{source: nobody}}
			l.pid, dumps[given.PID] = given.PID, &dump{spy: true}
			s.add(l, 0, dumps[given.PID])
		}
		thread := dumps[given.PID].addSpied(given.Name == "MainThread")
		for _, f := range given.Frames {
			if strings.HasSuffix(f.Filename, ".py") || strings.HasPrefix(f.Filename, "<") { // and not native
				thread.add(f.Filename, strconv.Itoa(f.Line), f.Name)
			}
		}
	}
	return nil
}
