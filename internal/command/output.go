package command

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/internal/sys/atomicfile"
	"github.com/lockstep-sched/lockstep/internal/sys/interrupt"
)

// jsonVersion is the "version" of every JSON result. Fields may be added under
// one version, but none changes or goes.
const jsonVersion = 1

func writeJSON(w io.Writer, v any) error {
	meter.stop()
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// say prints a result as text.
func say(w io.Writer, s string) error {
	meter.stop()
	_, err := fmt.Fprintln(w, printable(s))
	return err
}

// tell prints notes or warnings.
func tell(kind string, messages ...string) {
	for _, m := range messages {
		meter.stop()
		fmt.Fprintln(os.Stderr, kind+":", printable(m))
	}
}

// printable escapes what a terminal would act on. Messages quote such names
// themselves; this catches those that come in another package's error.
func printable(s string) string {
	unsafe := func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }
	if !strings.ContainsFunc(s, unsafe) {
		return strings.ToValidUTF8(s, "\uFFFD")
	}
	var b strings.Builder
	for _, r := range s {
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// output writes a result to a file, whole or not at all, or to standard output
// if the path is empty or "-".
func output(path string, write func(io.Writer) error) error {
	if path != "" && path != "-" {
		return interrupt.Shield(func(ctx context.Context) error {
			return atomicfile.Write(ctx, path, atomicfile.Options{}, write)
		})
	}
	meter.stop()
	w := bufio.NewWriterSize(os.Stdout, 1<<16)
	if err := write(w); err != nil {
		return err
	}
	return w.Flush()
}
