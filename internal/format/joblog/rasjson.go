package joblog

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
)

// rasStart matches how an answer in JSON starts. A few lines may come before it, such as the date.
var rasStart = regexp.MustCompile(`^(?:[^{]{0,200}\n)?\s*\{[^{]*"communicators"\s*:\s*\[`)

func isRASJSON(head []byte) bool {
	return bytes.Contains(head, []byte(`"communicators"`)) && rasStart.Match(head)
}

// readRASJSON reads the answers of `ncclras -f json`. It takes them member by member, and not as
// JSON: NCCL 2.28 leaves out a comma wherever a rank is missing, and people append several to a file.
func (s *scanner) readRASJSON(r *bufio.Reader) error {
	j := rasJSON{scanner: s}
	for key := ""; s.err == nil; {
		// Between two quotes, the text is by turns outside a string and inside one.
		outside, err := r.ReadSlice('"')
		s.line += strings.Count(string(outside), "\n")
		value, isMember := strings.CutPrefix(strings.TrimSpace(string(outside)), ":")
		value = strings.TrimSpace(value)
		isText := isMember && value == `"`
		if isMember && !isText {
			j.member(key, value[:strings.IndexAny(value+",", ",} \r\n\"")])
		}
		if err == nil {
			var inside []byte
			inside, err = r.ReadSlice('"')
			text := strings.TrimSuffix(string(inside), `"`)
			if isText {
				j.member(key, text)
			}
			key = text
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
	return s.err
}

type rasJSON struct {
	*scanner
	time      string
	slot      int
	inMissing bool
	sets      map[countKey]*countSet
}

type countKey struct {
	op    string
	count int64
}

func (j *rasJSON) member(key, value string) {
	switch {
	case key == "timestamp":
		j.time = j.intern(value)
	case key == "communicators":
		j.newQuery(&line{prefix: prefix{source: nobody}})
		j.query.time = j.time
	case j.query == nil:
	case key == "hash":
		j.comm = &rasComm{hash: strings.TrimPrefix(j.intern(value), "0x"), line: j.line, members: map[int]rasProcess{}}
		j.query.comms, j.sets, j.slot = append(j.query.comms, j.comm), map[countKey]*countSet{}, -1
	case j.comm != nil:
		j.commMember(j.comm, key, value)
	}
}

func (j *rasJSON) commMember(c *rasComm, key, value string) {
	switch key {
	case "size":
		c.size = rankOf(value)
	case "ranks", "missing_ranks":
		j.inMissing, j.slot = key == "missing_ranks", -1
	case "rank":
		if j.slot = rankOf(value); j.slot >= 0 && j.inMissing {
			c.missing, c.absent = append(c.missing, j.slot), c.absent+1
		}
	}
	if j.slot < 0 {
		return
	}
	p := c.members[j.slot]
	switch key {
	case "host":
		p.host = j.intern(value)
	case "pid":
		p.pid = number(value)
	case "cuda_dev":
		p.gpu = number(value)
	case "considered_dead":
		if value == "true" {
			j.query.dead = append(j.query.dead, p)
		}
	case "Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce":
		count, _ := strconv.ParseInt(value, 10, 48)
		k := countKey{j.intern(key), count}
		if j.sets[k] == nil {
			j.sets[k] = &countSet{op: k.op, count: count}
			c.sets = append(c.sets, j.sets[k])
		}
		j.sets[k].size, j.sets[k].slots = j.sets[k].size+1, append(j.sets[k].slots, j.slot)
	}
	c.members[j.slot] = p
}
