package hlo

import (
	"path/filepath"
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// noteCut notes the files that were left out because they are cut short.
func (b *builder) noteCut(errs []error) {
	var cause finding.FilesLeftOut
	for _, err := range errs {
		cause.Errors = append(cause.Errors, err.Error())
	}
	if cause.Errors != nil {
		b.notes.Add(cause)
	}
}

// noteChoice says which of a dump's files were checked.
func (b *builder) noteChoice(programs []program, files int) {
	var names []string
	for _, p := range programs {
		names = append(names, filepath.Base(p[0].module.file.Name))
	}
	if names != nil {
		b.notes.Add(finding.LastStagesChosen{Files: files, Chosen: names})
		b.notes.Add(finding.ModulesInOneOrder)
	}
	// XLA numbers a process's files in the order in which it compiled them.
	last := map[int]string{}
	for _, p := range programs {
		for _, c := range p {
			file := c.module.file.Name
			if before, ok := last[c.rank]; ok && text.Compare(before, file) > 0 {
				b.notes.Add(finding.CompiledInOtherOrder{Rank: c.rank, First: file, Then: before, OtherRank: p[0].rank})
			}
			last[c.rank] = file
		}
	}
}

// noteExtent says what a proof covers, which is never how the modules are called.
func (b *builder) noteExtent(programs []program, processes int) {
	communicates := slices.ContainsFunc(slices.Concat(programs...), func(c compiled) bool {
		return c.module.entry.communicates
	})
	if processes > 1 && communicates && !b.notes.Has(finding.Mismatch) {
		b.notes.Add(finding.OnlyCompiled{Processes: processes})
	}
	b.notes.Add(finding.Modules{Count: max(len(programs), 1)})
}

func (b *builder) noteModule(m *module) {
	switch awaits := m.awaitsPartitioner(); {
	case awaits && !m.entry.communicates:
		b.notes.Add(finding.NotPartitioned{File: m.file.Name})
	case awaits:
		b.notes.Add(finding.PartitionerAddsNone{})
	}
	if !m.entry.communicates {
		return
	}
	if !m.scheduled {
		b.notes.Add(finding.EdgesBeforeOptimization{})
	}
	if m.elided {
		b.notes.Add(finding.ConstantsElided{File: m.file.Name})
	}
	if m.guessed {
		b.notes.Add(finding.DevicesGuessed{Devices: m.size()})
	}
	if m.custom {
		b.notes.Add(finding.CustomCallsAreCompute{})
	}
	if m.chooses() {
		b.notePredicates(m)
	}
}

func (b *builder) notePredicates(m *module) {
	b.notes.Add(finding.UnshardedInputsAgree)
	found, finished := m.divergences()
	for _, d := range found {
		b.notes.Add(m.describeDivergence(d))
	}
	if !finished {
		b.notes.Add(finding.PredicatesUntraced{File: m.file.Name})
	}
}

func (m *module) describeDivergence(d divergence) finding.PredicateVaries {
	return finding.PredicateVaries{
		Op: m.describe(d.op), Under: m.describe(d.caller), UnderType: d.caller.opcode,
		From: m.describe(d.cause), Varies: m.whyVaries(d.cause),
	}
}

// whyVaries says why an instruction gives different devices different values.
func (m *module) whyVaries(in *instruction) finding.Variation {
	switch {
	case in.fromOutside():
		return finding.FromOutside
	case in.action() == "partition-id":
		return finding.PartitionID
	case in.action() == "replica-id":
		return finding.ReplicaID
	case m.replicas > 1 && in.attr("sharding") == "" && in.opcode == "parameter":
		return finding.ReplicaInput
	}
	return finding.ShardedData
}
