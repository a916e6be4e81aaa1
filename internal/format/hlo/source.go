package hlo

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/text"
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
	if file = unquote(file) + ":" + line; op == "" {
		return file
	}
	return file + " in " + op
}

// A mention names an instruction and its places. It is worded only if printed,
// since finding the line takes a pass over the file.
type mention struct {
	m  *module
	in *instruction
}

func (m *module) describe(in *instruction) mention { return mention{m, in} }

func (at mention) String() string {
	m, in := at.m, at.in
	lines := format.Lines{Data: m.file.Data}
	place := fmt.Sprintf("%s:%d", m.file.Name, lines.At(int(in.start)))
	if source := m.source(in); source != "" {
		place += ", from " + text.Name(source)
	}
	return fmt.Sprintf("%s (%s)", in.name, place)
}
