package joblog

import (
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A stack is the Python frames of one thread.
type stack struct {
	frames    []frame
	outermost bool // they come outermost first, as in a traceback
}

type frame struct{ file, line, function string }

// maxFrames bounds a stack. Its innermost frames are kept.
const maxFrames = 128

func (s *stack) add(file, line, function string) {
	if len(s.frames) == maxFrames {
		if !s.outermost {
			return
		}
		s.frames = slices.Delete(s.frames, 0, maxFrames/2)
	}
	s.frames = append(s.frames, frame{strings.ReplaceAll(excerpt(file), `\`, "/"), excerpt(line), excerpt(function)})
}

// innermostFirst allows for a nil stack.
func (s *stack) innermostFirst() []frame {
	if s == nil {
		return nil
	}
	frames := slices.Clone(s.frames)
	if s.outermost {
		slices.Reverse(frames)
	}
	return frames
}

func (s *stack) has(functions ...string) bool {
	return s != nil && slices.ContainsFunc(s.frames, func(f frame) bool {
		return slices.Contains(functions, f.function)
	})
}

// isIn reports whether the innermost frame of a stack is under one of some directories.
func (s *stack) isIn(directories ...string) bool {
	file := s.innermostFirst()[0].file
	return slices.ContainsFunc(directories, func(d string) bool { return strings.Contains(file, d) })
}

// inTorch matches PyTorch's own files. py-spy may leave only the name of one.
var inTorch = text.Pattern(`(^|/)torch/|^(distributed_c10d|c10d_logger|_functional_collectives)\.py$`)

// origin returns the user's own frames.
func (s *stack) origin() (o trace.Origin) {
	frames := s.innermostFirst()
	for _, f := range frames {
		if !inTorch().MatchString(f.file) {
			text := f.file + ":" + f.line + " in " + f.function
			o.Stack = append(o.Stack, trace.Frame{Text: text, Key: text[strings.LastIndexByte(f.file, '/')+1:]})
		}
	}
	if o.Stack != nil {
		o.Source = trace.SourceOf(o.Stack)
	}
	return o
}

// call returns the function of torch.distributed that the program called, if the thread is in one.
func (s *stack) call() (function string) {
	for _, f := range s.innermostFirst() {
		if strings.HasSuffix(f.file, "distributed_c10d.py") || strings.HasSuffix(f.file, "_functional_collectives.py") {
			function = f.function
		} else if function != "" && !inTorch().MatchString(f.file) {
			break
		}
	}
	return function
}

// syncing reports whether the thread waits for its GPU.
func (s *stack) syncing() bool {
	frames := s.innermostFirst()
	return len(frames) > 0 && frames[0].function == "synchronize"
}
