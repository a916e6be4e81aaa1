package launch

import (
	"path/filepath"
	"strconv"
	"strings"
)

// rankMark stands in a path for the rank's number, so that all ranks can be given one command line.
const rankMark = "{rank}"

// IsPerRank reports whether a path holds "{rank}".
func IsPerRank(path string) bool { return strings.Contains(path, rankMark) }

// ForRank returns a path with a rank's number in place of "{rank}".
func ForRank(path string, rank int) string {
	return strings.ReplaceAll(path, rankMark, strconv.Itoa(rank))
}

// OwnPath returns a path that no other process of the job writes to. For rank 3 of
// several, "trace.json" becomes "trace.rank3.json".
func (p Place) OwnPath(path string) string {
	if p.Size > 1 && !IsPerRank(path) {
		ext := filepath.Ext(path)
		path = strings.TrimSuffix(path, ext) + ".rank" + rankMark + ext
	}
	return ForRank(path, p.Rank)
}
