package finding

// These are found when files are listed and saved.

// FilesSkipped lists the entries of a directory that are no part of the job.
type FilesSkipped struct {
	Format string // of the job's files
	Files  []string
}

func (FilesSkipped) Class() Class { return Class{"files-skipped", Note} }

// FingerprintDropped is a SavedModel's file of hashes, which a rewrite made stale.
type FingerprintDropped struct{ File string }

func (FingerprintDropped) Class() Class { return Class{"fingerprint-dropped", Note} }

// FingerprintStale is such a file that could not be removed. The error names it.
type FingerprintStale struct{ Err error }

func (FingerprintStale) Class() Class { return Class{"fingerprint-stale", Note} }

// A ProgramForm is a way to save a program of XLA's, other than as the text of HLO.
type ProgramForm string

// The forms.
const (
	StableHLO ProgramForm = "stablehlo"
	Exported  ProgramForm = "jax-export"
	HLOProto  ProgramForm = "hlo-proto"
)

// FormUnread is a file that holds a program in a form that is not read.
type FormUnread struct {
	File string
	Form ProgramForm
}

func (FormUnread) Class() Class { return Class{"form-unread", Obstacle} }
