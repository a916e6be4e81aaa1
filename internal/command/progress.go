package command

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// meter is the line on which a command shows what it is busy with. Whatever prints stops it first.
var meter = newProgress(os.Stderr)

// A progress line appears once a command has run for a second, as in "reading: 45% (3 s)".
// The passes know no clock, so a timer draws it.
type progress struct {
	out   io.Writer // nil if it is no terminal
	began time.Time

	mu      sync.Mutex
	timer   *time.Timer
	what    string // empty while stopped
	percent int    // negative if it is not known
	width   int    // of the line on the screen
}

func newProgress(out *os.File) *progress {
	if !term.IsTerminal(int(out.Fd())) {
		return new(progress)
	}
	return &progress{out: out, began: time.Now()}
}

// start names the work that begins.
func (p *progress) start(what string) {
	if p.out == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.what, p.percent = what, -1
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(p.began.Add(time.Second)), p.draw)
	}
}

// update says how much of the work is done.
func (p *progress) update(done, total int) {
	if p.out == nil || total == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.percent = int(100 * int64(done) / int64(total))
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Reset(100 * time.Millisecond)
	if p.what == "" {
		return
	}
	line := p.what
	if p.percent >= 0 {
		line += fmt.Sprintf(": %d%%", p.percent)
	}
	line += fmt.Sprintf(" (%d s)", time.Since(p.began)/time.Second)
	p.width = max(p.width, len(line))
	_, _ = fmt.Fprintf(p.out, "\r%-*s", p.width, line) // nothing is lost with it
}

// stop wipes the line, and draws no more until the next start.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.width > 0 {
		_, _ = fmt.Fprintf(p.out, "\r%*s\r", p.width, "")
	}
	p.what, p.width = "", 0
}
