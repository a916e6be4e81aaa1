package rehearse

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
)

// knownBetter returns what the judge would guess from the records, and the hub has seen for itself.
// Records that are missing for any other reason remain a doubt.
func (h *hub) knownBetter(calls int) []finding.Class {
	classes := []finding.Class{finding.RankCrashed{}.Class(), finding.RankCrashed{Harmless: true}.Class()}
	if slices.ContainsFunc(h.ranks, func(r rank) bool { return !r.joined }) {
		classes = append(classes, finding.RanksUnwatched{}.Class())
	}
	if h.rankTaken() != nil {
		classes = append(classes, finding.JobsConfused{}.Class())
	}
	if calls == 0 {
		classes = append(classes, finding.NothingRecorded{}.Class())
	}
	return classes
}

func (r *rehearsal) result(stageErr error) *Result {
	h, result := r.hub, &Result{}
	p := h.progress()
	p.Elapsed = time.Since(r.started)
	var causes []finding.Cause
	failures := r.failures()
	switch taken := h.rankTaken(); {
	case h.exceeded != nil:
		causes, failures = append(causes, *h.exceeded), nil
	case h.broken != "":
		causes = append(causes, finding.RehearsalFailed{Reason: h.broken})
	case taken != nil:
		causes = append(causes, *taken)
	case failures != nil:
	case r.cut != nil:
		causes = append(causes, *r.cut)
	case r.halted || h.ended == r.Ranks:
		causes = r.ending(p.Calls)
	case !r.fault:
		causes = append(causes, finding.RehearsalFailed{Reason: cmp.Or(stageErr, ErrParentFailed).Error()})
	}
	for _, f := range failures {
		if causes = append(causes, f); f.Lacks == "" && !h.detoured {
			result.Code = cmp.Or(result.Code, f.Code)
		}
	}
	causes = slices.Concat(causes, h.didWithout(failures), h.madeUp())

	if h.detoured {
		r.observer.Disregard()
	}
	verdict, items, notes := r.observer.Close(causes, h.knownBetter(p.Calls)...)
	if verdict.Ranks = r.Ranks; r.cut != nil {
		verdict.Extent = report.RehearsedFor(r.cut.After)
	}
	// The judge has shown its faults as it found them, and the last words refer to that.
	if own := slices.DeleteFunc(slices.Clone(items), r.wasShown); len(own) > 0 {
		r.say(report.Alert(own, nil))
	}
	r.say(report.Rehearsed(items, notes, p, r.cut != nil))
	result.Report, result.Text = verdict, strings.Join(r.said, "\n")
	return result
}

func (r *rehearsal) wasShown(item report.Item) bool {
	headline, _, _ := strings.Cut(item.Message, "\n")
	return item.Doubt || item.Secondary ||
		slices.ContainsFunc(r.said, func(said string) bool { return strings.Contains(said, headline) })
}

// rankTaken returns the first rank that several processes have claimed, or nil.
func (h *hub) rankTaken() *finding.RankTakenTwice {
	claimants := make([][]int, len(h.ranks))
	for i, r := range h.ranks {
		if c := r.claim; c != nil && c.Rank >= 0 && c.Rank < len(claimants) {
			claimants[c.Rank] = append(claimants[c.Rank], i)
		}
	}
	for claimed, ranks := range claimants {
		if len(ranks) > 1 {
			return &finding.RankTakenTwice{Claimed: claimed, Ranks: ranks, Place: h.ranks[ranks[1]].claim.Place}
		}
	}
	return nil
}

// ending returns what the records cannot show of a script in which no rank failed, and none can move.
func (r *rehearsal) ending(calls int) []finding.Cause {
	var absent, waiting []int
	for i, rank := range r.hub.ranks {
		if !rank.ended {
			waiting = append(waiting, i)
		} else if !rank.joined {
			absent = append(absent, i)
		}
	}
	switch {
	case absent != nil && len(absent) < r.Ranks:
		return []finding.Cause{finding.RanksNeverJoined{Ranks: absent}}
	case r.halted && !r.fault:
		return []finding.Cause{finding.StuckForGood{Ranks: waiting}}
	case calls == 0 && !r.halted:
		return []finding.Cause{finding.NothingRehearsed{}}
	}
	return nil
}

// didWithout notes the modules and the network that the script did without. The want of what it failed for
// is told already.
func (h *hub) didWithout(failures []finding.ScriptFailed) (notes []finding.Cause) {
	failedAt := func(place string) bool {
		return slices.ContainsFunc(failures, func(f finding.ScriptFailed) bool { return f.Place == place })
	}
	modules := slices.DeleteFunc(h.absences, func(m finding.AbsentModule) bool { return failedAt(m.Place) })
	if len(modules) > 0 {
		notes = append(notes, finding.ModulesAbsent{Modules: modules})
	}
	lines := slices.DeleteFunc(h.offline, func(line finding.LineOfRanks) bool { return failedAt(line.Place) })
	if len(lines) > 0 {
		notes = append(notes, finding.NetworkRefused{Lines: lines})
	}
	return notes
}

func (h *hub) madeUp() (notes []finding.Cause) {
	if h.hollowFrom != "" {
		notes = append(notes, finding.TensorsHollow{Place: h.hollowFrom})
	}
	if h.reads != nil {
		notes = append(notes, finding.MadeUpValuesRead{Lines: h.reads})
	}
	return notes
}

// troubles returns what went wrong in a rank. After a detour, a failure of the script's own may be the detour's doing.
func (r *rank) troubles() (all []*failure, caught bool) {
	switch {
	case r.detours != nil && (r.failure == nil || r.failure.Lacks == ""):
		return r.detours, true
	case r.failure != nil || r.code != 0:
		return []*failure{cmp.Or(r.failure, &failure{Code: r.code})}, false
	}
	return nil, false
}

// failures folds the ranks that failed alike: with one type of error at one line, whatever its message holds.
func (r *rehearsal) failures() (all []finding.ScriptFailed) {
	type way struct {
		place, kind string
		code        int
	}
	index := map[way]int{}
	for number, rank := range r.hub.ranks {
		troubles, caught := rank.troubles()
		for _, f := range troubles {
			key := way{place: f.Place, code: f.Code}
			if f.Traceback != nil {
				key.kind, _, _ = strings.Cut(f.Error, ":")
			}
			if _, ok := index[key]; !ok {
				index[key] = len(all)
				all = append(all, finding.ScriptFailed{
					Error: f.Error, Code: f.Code, Place: f.Place, Lacks: f.Lacks, Traceback: f.Traceback,
					Output: r.lastOutput(number), AfterMadeUp: rank.hasRead, Caught: caught,
				})
				if last := &all[len(all)-1]; f.Code < 0 {
					last.Signal, last.Code = syscall.Signal(-f.Code).String(), 128-f.Code // as a shell gives it
				}
			}
			all[index[key]].Ranks = append(all[index[key]].Ranks, number)
		}
	}
	return all
}

// cutShort says how far the ranks have got.
func (h *hub) cutShort(after time.Duration) *finding.RehearsalCutShort {
	h.mu.Lock()
	defer h.mu.Unlock()
	cut := &finding.RehearsalCutShort{After: after}
	for number, r := range h.ranks {
		if idle := min(time.Since(r.activeAt), after); !r.ended && (idle > after/2 || r.calls == 0) {
			cut.Idle = max(cut.Idle, idle)
		}
		i := slices.IndexFunc(cut.Headways, func(w finding.Headway) bool {
			return w.Steps == r.steps && w.Ended == r.ended && (cut.Idle == 0 || w.Place == r.stand.Place)
		})
		if i < 0 {
			first := finding.Headway{Steps: r.steps, Ended: r.ended, Place: r.stand.Place}
			first.Calls[0] = r.calls
			i, cut.Headways = len(cut.Headways), append(cut.Headways, first)
		}
		w := &cut.Headways[i]
		w.Ranks, w.Calls = append(w.Ranks, number), [2]int{min(w.Calls[0], r.calls), max(w.Calls[1], r.calls)}
	}
	return cut
}

// These bound what is shown of a rank's output, and what is kept of it meanwhile.
const (
	shownLines = 20
	shownBytes = 8 << 10
	keptBytes  = 1 << 20
)

func (r *rehearsal) log(rank int) string { return filepath.Join(r.dir, "logs", strconv.Itoa(rank)) }

func tail(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	_, _ = file.Seek(-shownBytes, io.SeekEnd) // a shorter file is read from its start
	data, _ := io.ReadAll(io.LimitReader(file, shownBytes))
	return data
}

func (r *rehearsal) lastOutput(rank int) []string {
	lines := strings.FieldsFunc(string(tail(r.log(rank))), func(c rune) bool { return c == '\n' || c == '\r' })
	return lines[max(0, len(lines)-shownLines):]
}

// trimLogs keeps talkative ranks from filling the disk. They append, so they go on at the new end.
func (r *rehearsal) trimLogs() {
	for rank := range r.Ranks {
		if info, err := os.Lstat(r.log(rank)); err == nil && info.Mode().IsRegular() && info.Size() > keptBytes {
			_ = os.WriteFile(r.log(rank), tail(r.log(rank)), 0o600)
		}
	}
}
