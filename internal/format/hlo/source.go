package hlo

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// source returns the user's line that made an instruction, and its op_name.
func (m *module) source(in *instruction) string {
	metadata := in.attr("metadata")
	source, ok := m.sources[metadata]
	if !ok {
		source = m.decodeSource(metadata)
		m.sources[metadata] = source
	}
	return source
}

func (m *module) decodeSource(metadata string) string {
	file, line := attribute(metadata, "source_file"), attribute(metadata, "source_line")
	if frame, ok := m.tables["StackFrames"][attribute(metadata, "stack_frame_id")]; ok {
		place := m.tables["FileLocations"][attribute(frame, "file_location_id")]
		file, line = m.tables["FileNames"][attribute(place, "file_name_id")], attribute(place, "line")
	}
	op := unquote(attribute(metadata, "op_name"))
	if file == "" {
		return op
	}
	file = unquote(file) + ":" + line
	if op == "" {
		return file
	}
	return file + " in " + op
}

// describe gives an instruction's name and places, as evidence for a finding.
func (m *module) describe(in *instruction) finding.Node {
	return m.describeAt(in, m.lines.At(int(in.start)))
}

// describe is the same, but cheap enough to ask of every copy of a computation.
func (s site) describe() finding.Node { return s.comp.module.describeAt(s.instruction(), s.line()) }

func (m *module) describeAt(in *instruction, line int) finding.Node {
	place := graph.Pos{File: m.file.Name, Line: line}
	return finding.Node{ID: graph.None, Name: in.name, Place: place, Source: m.source(in)}
}

// line counts the lines of a whole computation at once, so that a walk does not scan
// the text between a caller and its callee at every call.
func (s site) line() int {
	c := s.comp
	if c.lines == nil {
		c.lines = make([]int32, len(c.body))
		for i := range c.lines {
			c.lines[i] = int32(c.module.lines.At(int(c.body[i].start)))
		}
	}
	return int(c.lines[s.index])
}
