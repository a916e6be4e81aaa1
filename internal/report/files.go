package report

import "github.com/lockstep-sched/lockstep/internal/model/finding"

func (w *writer) files(c finding.Cause) bool {
	switch c := c.(type) {
	case finding.FilesSkipped:
		w.say("skipped what is not %v: %v", c.Format, names(c.Files, 5))
	case finding.FormUnread:
		w.say("%v: it is %v, and only the text of HLO is read", c.File, forms[c.Form].what)
		w.advise("%v", forms[c.Form].getText)
	case finding.FingerprintDropped:
		w.say("dropped %v, which describes the graph as it was; a SavedModel loads without one", c.File)
	case finding.FingerprintStale:
		w.say("a stale fingerprint could not be removed: %v", c.Err)
	default:
		return false
	}
	return true
}

var forms = map[finding.ProgramForm]struct{ what, getText phrase }{
	finding.StableHLO: {"StableHLO", "In JAX, save `jax.jit(f).lower(*args).compile().as_text()`. " +
		"Or run the job with XLA_FLAGS=--xla_dump_to=DIR, and pass DIR."},
	finding.Exported: {"a module from jax.export", "With `e = jax.export.deserialize(data)`, " +
		"save `jax.jit(e.call).lower(*args).compile().as_text()`."},
	finding.HLOProto: {"HLO as a protocol buffer", "Dump it again with " +
		"XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_as_text', and pass DIR."},
}
