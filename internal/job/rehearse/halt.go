package rehearse

import "time"

// A rank that has no unfinished call can move. One that has may be computing meanwhile, so it must be asked.
// If all say that they wait, and nothing has moved since before the question, nothing ever will.

// A haltSearch asks in rounds. It asks one rank first, the last that was found moving, since that is cheap
// and most often settles it.
type haltSearch struct {
	moves   int // the hub's, when the search began
	round   int
	asked   []int // in this round
	witness int
	agreed  int // the rounds in a row in which all who were asked were blocked
	pause   time.Duration
	next    time.Time
}

// roundsToAgree is the witness's round and two of all ranks. A thread that has just been woken looks blocked once.
const roundsToAgree = 3

// isHalted takes the search a step further.
func (h *hub) isHalted(now time.Time) bool {
	s := &h.halt
	waiting := h.allWaiting()
	if waiting == nil || s.moves != h.moves {
		*s = haltSearch{moves: h.moves, round: s.round, witness: s.witness}
		return false
	}
	if s.asked != nil && !h.tally(now) || now.Before(s.next) {
		return false
	}
	if s.agreed >= roundsToAgree {
		return true
	}
	if s.asked = waiting; s.agreed == 0 && !h.ranks[s.witness].ended {
		s.asked = []int{s.witness}
	}
	h.ask(s.asked)
	return false
}

// allWaiting returns the ranks that have not ended, if each has a call that is unfinished.
func (h *hub) allWaiting() (ranks []int) {
	for i := range h.ranks {
		switch r := &h.ranks[i]; {
		case r.ended:
		case r.unfinished == 0:
			return nil
		default:
			ranks = append(ranks, i)
		}
	}
	return ranks
}

func (h *hub) ask(ranks []int) {
	h.halt.round++
	for _, i := range ranks {
		h.ranks[i].out.ask(h.halt.round)
	}
}

// tally closes the round, if all who were asked have answered.
func (h *hub) tally(now time.Time) (closed bool) {
	s := &h.halt
	if !h.haveAnswered(s.asked) {
		return false
	}
	s.agreed++
	for _, i := range s.asked {
		if !h.ranks[i].stand.Blocked {
			s.witness, s.agreed = i, 0
		}
	}
	if s.asked = nil; s.agreed == 0 {
		s.pause = min(2*s.pause+tick, time.Second)
		s.next = now.Add(s.pause)
	}
	return true
}

func (h *hub) haveAnswered(ranks []int) bool {
	for _, i := range ranks {
		if r := &h.ranks[i]; r.stand.Round != h.halt.round && !r.ended {
			return false
		}
	}
	return true
}

// askAll has every running rank say where it stands, and waits for that up to a limit.
func (h *hub) askAll(limit time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var running []int
	for i := range h.ranks {
		if h.ranks[i].out != nil && !h.ranks[i].ended {
			running = append(running, i)
		}
	}
	h.ask(running)
	for deadline := time.Now().Add(limit); !h.haveAnswered(running) && time.Now().Before(deadline); {
		h.mu.Unlock()
		time.Sleep(tick)
		h.mu.Lock()
	}
}
