package watch

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed recorder/*.py recorder/*/*.py recorder/*/*/*.py
var recorder embed.FS

// unpack writes the recorder into a directory, and returns an environment in which each Python process loads it.
func unpack(dir, spool string, env []string) ([]string, error) {
	files, _ := fs.Sub(recorder, "recorder")
	if err := os.CopyFS(dir, files); err != nil {
		return nil, err
	}
	path := dir
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		if name == "PYTHONPATH" && value != "" { // an empty entry would add the working directory
			path += string(filepath.ListSeparator) + value
		}
		return name == "PYTHONPATH" || name == spoolVariable
	})
	return append(env, "PYTHONPATH="+path, spoolVariable+"="+spool), nil
}

// spoolVariable names the directory in which recorders write.
const spoolVariable = "LOCKSTEP_SPOOL"
