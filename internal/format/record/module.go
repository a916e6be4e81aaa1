package record

import (
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-sched/lockstep/internal/format/hlo"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/live"
)

// ModuleFields describe an executable of XLA's. Its digest comes before them.
type ModuleFields struct {
	Name string `json:"name"`
	// Owners holds the rank of each of its devices.
	Owners []int `json:"owners"`
	// Chooses is set if it has a conditional, or a loop whose length is not known.
	Chooses bool `json:"chooses"`
	// HLO is its text, compressed with zlib. It is left out if that would not fit a record.
	HLO []byte `json:"hlo,omitempty"`
}

const (
	digestSize = 16
	// maxModule bounds the text of a module, and maxModules the compressed bytes of those that a Reader looks up.
	maxModule  = 512 << 20
	maxModules = 256 << 20
)

// A module is only parsed if it meets another, or chooses. Most meet only their like.
type module struct {
	ModuleFields
	digest    string
	contrasts map[string]live.Contrast  // by the other's digest
	steerings map[string]*live.Steering // by the parameters
}

func (d *Decoder) defineModule(body []byte) error {
	if len(body) < digestSize {
		return errShort
	}
	r, digest := d.reader, hex.EncodeToString(body[:digestSize])
	m := r.modules[digest]
	if m == nil {
		m = &module{digest: digest, contrasts: map[string]live.Contrast{}, steerings: map[string]*live.Steering{}}
		if err := json.Unmarshal(body[digestSize:], &m.ModuleFields); err != nil {
			return err
		}
		if r.moduleBytes += len(body); r.modules == nil || r.moduleBytes > maxModules {
			r.modules, r.moduleBytes = map[string]*module{}, len(body)
		}
		r.modules[digest] = m
	}
	d.modules[digest] = m
	return nil
}

// newOp is the function of that name, for an op that may execute one of the segment's modules.
func (d *Decoder) newOp(f OpFields) (*live.Op, error) {
	op, err := newOp(f)
	if err != nil || f.Module == "" {
		return op, err
	}
	m := d.modules[f.Module]
	if m == nil {
		return nil, errUndefined
	}
	return op.Executing(m, f.Values), nil
}

// read does not keep what it parses, which is many times the size of the text.
func (m *module) read() (*hlo.Executable, finding.Cause) {
	text, err := m.text()
	var parsed *hlo.Executable
	if err == nil {
		parsed, err = hlo.ReadExecutable("HLO of "+m.Name, text, m.Owners)
	}
	if err != nil {
		return nil, finding.ModuleUnread{Module: m.Name, Reason: err.Error()}
	}
	return parsed, nil
}

func (m *module) text() ([]byte, error) {
	if m.HLO == nil {
		return nil, errors.New("it is too large to record")
	}
	r, err := zlib.NewReader(bytes.NewReader(m.HLO))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(r, maxModule+1))
	if len(text) > maxModule {
		return nil, fmt.Errorf("its text is longer than %d MiB", maxModule>>20)
	}
	return text, err
}

func (m *module) readWith(other *module) (ours, theirs *hlo.Executable, doubt finding.Cause) {
	if ours, doubt = m.read(); doubt == nil {
		theirs, doubt = other.read()
	}
	return ours, theirs, doubt
}

func (m *module) Contrast(with live.Module, ranks [2]int) live.Contrast {
	other := with.(*module)
	c, known := m.contrasts[other.digest]
	if known || m.digest == other.digest {
		return c
	}
	ours, theirs, doubt := m.readWith(other)
	if c.Doubt = doubt; doubt == nil {
		cause, certain := ours.Difference(theirs, [2][]int{ranks[:1], ranks[1:]})
		if certain {
			c.Differ, c.SameTraffic = cause != nil, ours.SameTraffic(theirs)
		} else {
			c.Doubt = cause
		}
	}
	m.contrasts[other.digest] = c
	return c
}

func (m *module) Difference(other live.Module, ranks [2][]int) finding.Cause {
	ours, theirs, cause := m.readWith(other.(*module))
	if cause == nil {
		cause, _ = ours.Difference(theirs, ranks)
	}
	return cause
}

func (m *module) Steering(parameters []int) *live.Steering {
	key := fmt.Sprint(parameters)
	if s := m.steerings[key]; s != nil {
		return s
	}
	s := &live.Steering{}
	m.steerings[key] = s
	if !m.Chooses {
		return s
	}
	parsed, doubt := m.read()
	if s.Doubt = doubt; doubt != nil {
		return s
	}
	steerers, doubt := parsed.Steering(parameters)
	s.Doubt = doubt
	for _, steerer := range steerers {
		s.Steerers = append(s.Steerers, live.Steerer(steerer))
	}
	return s
}
