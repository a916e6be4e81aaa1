package finding

// These are found only in the dumps of PyTorch's Flight Recorder.

// DumpsComplete is what is taken for granted of all that the recorder does not see.
type DumpsComplete struct{}

func (DumpsComplete) Class() Class { return Class{"dumps-complete", Assumption} }

// FilesInRankOrder is dumps whose names hold other numbers than their ranks.
type FilesInRankOrder struct{ First string }

func (FilesInRankOrder) Class() Class { return Class{"files-in-rank-order", Assumption} }

// DumpsHaveNoTargets is targets that were given for dumps.
type DumpsHaveNoTargets struct{}

func (DumpsHaveNoTargets) Class() Class { return Class{"dumps-have-no-targets", Obstacle} }
