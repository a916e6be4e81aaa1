package joblog

import (
	"bytes"
	"encoding/binary"
	"math"
)

// Nearly all of a log is other output. So lines are not looked at one by one: the text is
// searched for the cues below, and only a line that has one is parsed.

// A topic is a set of parsers.
type topic uint16

const (
	onNCCL topic = 1 << iota
	onWatchdog
	onDesync
	onDetail
	onErrors
	onLauncher
	onStacks
	onRAS
	onHorovod
)

// cueSize is the length of the shortest cue.
const cueSize = 10

var cues = map[topic][]string{
	onNCCL: {" NCCL INFO ", " NCCL WARN ", " recvbuff "},
	onWatchdog: {
		"GroupNCCL.cpp", "Watchdog caught", "WorkNCCL(S", "WorkNCCL(O", "enqueued NCCL", "enqueued work",
		"watchdog thread terminated",
	},
	onDesync: {"Timeout at collective", "best knowledge", "collective #", "latest states:"},
	onDetail: {"Detected mismatch", "monitoredBarrier", "CollectiveFingerPrint"},
	onErrors: {
		"(most recent call last)", "OutOfMemoryError", "CUDA out of memory", "CUDA error: ", "HIP out of memory",
		"HIP error: ", "Exception ignored", "Fatal Python error", "DistBackendError", "--- Logging error",
		"preamble.length", "]: RuntimeError", "]: ValueError", "]: AssertionError", "]: KeyError", "]: IndexError",
		"]: TypeError", "]: FileNotFoundError",
	},
	onLauncher: {
		"(exitcode: ", "first observed failure", "restart worker group", "JOB REQUEUE", "srun: error: ",
		"noticed that process rank", "(local_rank: ", "] Rank 0 is connected to", "OMP_NUM_THREADS environment",
		"oom-kill event", "oom_kill event", "srun: Terminating", "srun: Job step aborted", "srun: forcing",
		"srun: Force", " CANCELLED AT ", "exitcode  : ", "] [launch.py:",
	},
	onStacks:  {"(most recent call first):", "Python v3.", "Python v2."},
	onRAS:     {"Job summary", ") MISMATCH", ") INCOMPLETE", "considered dead"},
	onHorovod: {"Missing ranks:", "Stalled ranks:", "missing ranks: ", "ready ranks: "},
}

// Any cueSize bytes hold a whole gram that starts at a multiple of the stride. So it is
// enough to look up those, which takes less time than reading the file does. Shorter grams would
// allow a longer stride, but common words such as "rank" would match them.
const (
	gramSize = 6
	stride   = cueSize - gramSize + 1
	hashBits = 15
)

// A candidate is a cue that has some gram at an offset.
type candidate struct {
	offset int
	cue    []byte
	topic  topic
}

var bucketOf, buckets = indexCues()

// hash takes a gram at the start of 8 bytes. The multiplication drops the others.
func hash(eight []byte) uint64 {
	const factor = 0x9e3779b97f4a7c15 << (64 - 8*gramSize) & math.MaxUint64
	return binary.LittleEndian.Uint64(eight) * factor >> (64 - hashBits)
}

// hashAt allows for a gram that is near the end of the text.
func hashAt(text []byte, at int) uint64 {
	if at+8 <= len(text) {
		return hash(text[at:])
	}
	var padded [8]byte
	copy(padded[:], text[at:])
	return hash(padded[:])
}

func indexCues() (bucketOf *[1 << hashBits]uint16, buckets [][]candidate) {
	bucketOf, buckets = new([1 << hashBits]uint16), make([][]candidate, 1)
	for t, list := range cues {
		for _, cue := range list {
			for offset := range stride {
				c := candidate{offset, []byte(cue), t}
				bucket := &bucketOf[hashAt(c.cue, offset)]
				if *bucket == 0 {
					*bucket, buckets = uint16(len(buckets)), append(buckets, nil)
				}
				buckets[*bucket] = append(buckets[*bucket], c)
			}
		}
	}
	return bucketOf, buckets
}

// nextCue returns the topic of the next cue, a place inside it, and so where to search on. It
// returns no topic if there is none. A search starts at 0, or goes on a stride after such a place.
func nextCue(text []byte, from int) (t topic, at int) {
	for at = from; ; at += stride {
		if at = nextCandidate(text, at); at < 0 {
			return 0, len(text)
		}
		for _, c := range buckets[bucketOf[hashAt(text, at)]] {
			if at >= c.offset && bytes.HasPrefix(text[at-c.offset:], c.cue) {
				t |= c.topic
			}
		}
		if t != 0 {
			return t, at
		}
	}
}

func nextCandidate(text []byte, at int) int {
	table := bucketOf
	const span = 3*stride + 8
	for ; at+span <= len(text); at += 4 * stride {
		four := (*[span]byte)(text[at:])
		if table[hash(four[0:])]|table[hash(four[stride:])]|
			table[hash(four[2*stride:])]|table[hash(four[3*stride:])] != 0 {
			break
		}
	}
	for ; at+gramSize <= len(text); at += stride {
		if table[hashAt(text, at)] != 0 {
			return at
		}
	}
	return -1
}

// topicsOf returns the topics of all the cues in a line.
func topicsOf(line []byte) (all topic) {
	for t, at := nextCue(line, 0); t != 0; t, at = nextCue(line, at+stride) {
		all |= t
	}
	return all
}
